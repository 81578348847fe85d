//! Threads burn CPU time asking again and again whether there is anything to do.

use super::{Case, Finding, MILLISECOND, Rule, When, percent, total};
use crate::syscall::{self, Outcome};
use crate::units::{Count, Span};

/// A lost sleep ends a run of calls as a seen one does.
pub const RULE: Rule = Rule { find, when: When::Always };

/// It must take this long, or this many calls.
const SHORTEST: u64 = 50 * MILLISECOND;
const MANY: u64 = 20_000;
const SMALLEST_PERCENT_OF_CPU_TIME: u64 = 25;
const SMALLEST_PERCENT_OF_RUN: u64 = 5;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let rows = &case.process.conduct.spins;
    let Some(worst) = rows.first() else { return Vec::new() };
    let time = total(rows.iter().map(|row| row.time_ns));
    let share = percent(time, case.cpu_time().max(time));
    let matters = (time >= SHORTEST || worst.calls >= MANY)
        && share >= SMALLEST_PERCENT_OF_CPU_TIME
        && percent(time, case.process.duration_ns) >= SMALLEST_PERCENT_OF_RUN;
    if !matters {
        return Vec::new();
    }

    let on = worst.endpoint.as_ref().map_or(String::new(), |endpoint| format!(" on {endpoint}"));
    let (what, mut remedy) = match syscall::outcome(worst.last_result) {
        _ if worst.call == "sched_yield" => {
            (String::new(), "sleep until there is work: on a channel, a Condvar or thread::park")
        }
        Outcome::Error(libc::EAGAIN) => (
            format!("{on} that failed with EAGAIN"),
            "make it blocking, or wait in poll or epoll until it is ready",
        ),
        Outcome::Error(errno) => (
            format!("{on} that failed with {}", syscall::errno_name(errno)),
            "wait for the change that would let it succeed, or sleep between tries",
        ),
        _ if worst.endpoint.is_some() => (
            format!("{on} at its end"),
            "a read of 0 bytes means that no more will come, so leave the loop",
        ),
        _ => (" that found nothing".into(), "let the call wait: give it a timeout, or none at all"),
    };
    let message = format!(
        "spinning takes {}, {share}% of the CPU time: {} of {}{what}",
        Span(time),
        Count(worst.calls, "call"),
        worst.call
    );

    // A pool's workers spin in the library's code, after each piece of work that the program gives them.
    let mut culprit = worst.culprit.as_ref();
    let mut evidence = Vec::new();
    let spinner = culprit.filter(|culprit| !culprit.is_own);
    let busy_task = case
        .process
        .cpu_profile
        .hottest
        .iter()
        .find(|hot| hot.is_own)
        .filter(|_| worst.call.starts_with("epoll"));
    if spinner.is_some() && busy_task.is_some() {
        evidence.push("an async runtime polls like this while a task is always ready".into());
        remedy = "await what the task is waiting for, such as a Notify or a channel, rather than yielding in a loop";
        culprit = busy_task;
    } else if let Some((spinner, waker)) = spinner.zip(case.process.conduct.origins.wakes.as_ref())
    {
        evidence.push(format!(
            "the threads spin in {}, after {} has woken them",
            spinner.name, waker.name
        ));
        remedy =
            "give the pool fewer and larger pieces of work, or do small ones on the calling thread";
        culprit = Some(waker);
    }
    let finding = Finding {
        tids: case.busy_threads(),
        evidence,
        cost_ns: Some(time),
        ..case.finding("spinning", message, remedy)
    };
    vec![finding.blaming(culprit)]
}
