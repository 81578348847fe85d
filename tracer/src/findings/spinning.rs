//! Threads burn CPU time asking again and again whether there is anything to do.

use super::{Case, Finding, MILLISECOND, Rule, When, percent, total};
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

    let (what, mut remedy) = match (worst.call.as_str(), &worst.endpoint) {
        ("sched_yield", _) => {
            (String::new(), "sleep until there is work: on a channel, a Condvar or thread::park")
        }
        (_, Some(endpoint)) => (
            format!(" on {endpoint} that failed with EAGAIN"),
            "make it blocking, or wait in poll or epoll until it is ready",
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
    if let Some(spinner) = culprit.filter(|culprit| !culprit.is_own)
        && let Some(waker) = &case.process.conduct.origins.wakes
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
