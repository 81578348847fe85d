//! An async task computes for long without yielding, so no other can have its worker.

use super::CENSUS;
use super::stall_findings;
use super::{Stall, StallCause};
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "long-poll",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Function,
    needs: &[CENSUS],
    explains: &[(Link::SameFunction, &[Kind::OnCpu])],
    describe: || {
        format!(
            "A poll computes for {}, or long polls add up to {}",
            Span(MIN_POLL),
            Span(MIN_TOTAL)
        )
    },
    find,
};

/// The least time that is spent computing in one poll, or else in all the long polls of one place.
const MIN_POLL: u64 = 40 * MILLISECOND;
const MIN_TOTAL: u64 = 100 * MILLISECOND;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let matters = |stall: &&Stall| {
        stall.cause == StallCause::Computing
            && (stall.worst.computing_ns >= Some(MIN_POLL)
                || stall.total_ns >= MIN_TOTAL
                || case.trigger_on_worker(stall).is_some())
    };
    case.stalls().filter(matters).map(|stall| finding(case, stall)).collect()
}

fn finding(case: &Case<'_>, stall: &Stall) -> Finding {
    let worst = &stall.worst;
    let message = format!(
        "{} computes without yielding on an async worker: {} in {}, the longest {}",
        stall_findings::culprit(stall),
        Span(stall.total_ns),
        Count(stall.count, "long poll"),
        Span(worst.length_ns)
    );
    let parts = [
        (worst.computing_ns, "computing"),
        (worst.blocked_ns, "blocked"),
        (worst.queued_ns, "queued for a CPU"),
    ];
    let parts: Vec<_> =
        parts.iter().filter_map(|&(time, what)| Some(format!("{} {what}", Span(time?)))).collect();
    let remedy = "move the work into spawn_blocking, or await tokio::task::yield_now every millisecond or so";
    let evidence = vec![format!("the longest was seen {}", parts.join(", "))];
    stall_findings::complete(
        case,
        stall,
        Finding { evidence, ..case.finding(Kind::LongPoll, message, remedy) },
    )
}
