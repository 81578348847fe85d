//! An async task computes for long without yielding, so no other can have its worker.

use tracer_record::units::{Count, Span};

use super::{Case, Finding, MILLISECOND, Rule, When, stalls};
use crate::model::snapshot::{Stall, StallCause};

pub const RULE: Rule = Rule { find, when: When::Always };

/// Of computing: in one poll, or in all the long ones.
const AT_ONCE: u64 = 40 * MILLISECOND;
const IN_ALL: u64 = 100 * MILLISECOND;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let matters = |stall: &&Stall| {
        stall.cause == StallCause::Computing
            && (stall.worst.computing_ns >= Some(AT_ONCE)
                || stall.total_ns >= IN_ALL
                || case.trigger_on_worker(stall).is_some())
    };
    case.stalls().filter(matters).map(|stall| finding(case, stall)).collect()
}

fn finding(case: &Case<'_>, stall: &Stall) -> Finding {
    let worst = &stall.worst;
    let message = format!(
        "{} computes without yielding on an async worker: {} in {}, the longest {}",
        stalls::culprit(stall),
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
    stalls::complete(
        case,
        stall,
        Finding { evidence, ..case.finding("long-poll", message, remedy) },
    )
}
