//! Threads burn CPU time asking again and again whether there is anything to do.

use tracer_record::units::{Count, Span};
use tracer_syscall::{self as syscall, Outcome};

use super::{Case, Finding, MILLISECOND, Rule, When, percent, total};
use crate::model::snapshot::FutureRow;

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
    let mut message = format!(
        "spinning takes {}, {share}% of the CPU time: {} of {}{what}",
        Span(time),
        Count(worst.calls, "call"),
        worst.call
    );

    // A runtime or a pool spins in its own code, because of the work that the program gives it.
    let mut culprit = worst.culprit.as_ref();
    let mut evidence = Vec::new();
    let library = culprit.filter(|culprit| !culprit.is_own);
    if library.is_some()
        && worst.call.starts_with("epoll")
        && let Some(future) = busiest_future(case)
    {
        message += &format!(", for tasks of {}", future.title());
        evidence.push("an async runtime polls like this while a task is always ready, and those have had most CPU time".into());
        remedy = "await what the task is waiting for, such as a Notify or a channel, rather than yielding in a loop";
        culprit = None;
    } else if let Some((library, waker)) = library.zip(case.process.conduct.origins.wakes.as_ref())
    {
        evidence.push(format!(
            "the threads spin in {}, after {} has woken them",
            library.name, waker.name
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

fn busiest_future<'a>(case: &Case<'a>) -> Option<&'a FutureRow> {
    let futures = case
        .snapshot
        .asynchronous
        .futures
        .iter()
        .filter(|future| future.pid == case.process.pid && !future.blocking);
    futures
        .filter(|future| future.figures.cpu_ns > Some(0))
        .max_by_key(|future| future.figures.cpu_ns)
}
