//! An async task puts its worker thread to sleep, and with it every task that is queued there.

use super::VISIBLE_TASKS;
use super::stall_findings;
use super::{Stall, StallCause};
use crate::findings::prelude::*;
use crate::model::snapshot::LockSnapshot;

pub const RULE: Rule = Rule {
    name: "blocking-in-async",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Function,
    needs: &[VISIBLE_TASKS],
    explains: &[],
    describe: || {
        format!(
            "At one place, tasks block a worker for {} in sleeps, {} in I/O or {} at std locks",
            Span(MIN_SLEEP),
            Span(MIN_BLOCKED),
            Span(MIN_LOCK_WAIT)
        )
    },
    find,
};

/// The least time in all, at one place in the code, in sleeps, in other calls, and at std's locks.
const MIN_SLEEP: Nanos = 20 * MILLISECOND;
const MIN_BLOCKED: Nanos = 50 * MILLISECOND;
const MIN_LOCK_WAIT: Nanos = 100 * MILLISECOND;
/// Brief sleeps add up in any long trace, so they count only with this share of it.
const MIN_PERCENT_OF_RUN: u64 = 5;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let stalls = case.stalls().filter(|stall| matters(case, stall));
    stalls.map(|stall| finding(case, stall)).collect()
}

fn matters(case: &Case<'_>, stall: &Stall) -> bool {
    let (in_all, at_once) = match stall.cause {
        StallCause::Computing => return false,
        StallCause::Sleep => (MIN_SLEEP, 0),
        StallCause::Io | StallCause::Dns | StallCause::Wait => (MIN_BLOCKED, 10 * MILLISECOND),
        // A std lock that is held briefly is good practice. Even that one's holder is sometimes preempted.
        StallCause::Lock => (MIN_LOCK_WAIT, 50 * MILLISECOND),
    };
    let is_frequent = percent(stall.total_ns, case.process.duration_ns) >= MIN_PERCENT_OF_RUN;
    let is_enough = stall.total_ns >= in_all && (is_frequent || stall.worst.length_ns >= at_once);
    is_enough || case.trigger_on_worker(stall).is_some()
}

fn finding(case: &Case<'_>, stall: &Stall) -> Finding {
    let on = stall.on.as_deref().unwrap_or("a call");
    let (what, remedy) = match stall.cause {
        StallCause::Sleep => ("sleeps".into(), "await tokio::time::sleep instead"),
        StallCause::Dns => (
            "looks up a name".into(),
            "await tokio::net::lookup_host, or give the name to tokio's own connect",
        ),
        StallCause::Lock => (
            format!("waits for a contended {on}"),
            "hold the lock for less time, or use one from tokio::sync, which lets other tasks run meanwhile",
        ),
        StallCause::Wait => (
            format!("waits for another thread, on a {on},"),
            "await a channel from tokio::sync instead, or move the wait into spawn_blocking",
        ),
        StallCause::Io | StallCause::Computing => (
            format!("blocks in {on}"),
            "use tokio::fs, tokio::net or tokio::process, or move the work into spawn_blocking",
        ),
    };
    let message = format!(
        "{} {what} on an async worker: {} in {}, the longest {}",
        stall_findings::culprit(stall),
        Span(stall.total_ns),
        Count(stall.count, "call"),
        Span(stall.worst.length_ns)
    );
    let is_waited_for_here = |lock: &&&LockSnapshot| {
        stall.cause == StallCause::Lock
            && lock.sites.iter().any(|row| Some(&row.site) == stall.site.as_ref())
    };
    let lock = case.locks.iter().find(is_waited_for_here).map(|lock| lock.addr);
    stall_findings::complete(
        case,
        stall,
        Finding { lock, ..case.finding(Kind::BlockingInAsync, message, remedy) },
    )
}
