//! Threads that wait for each other.
//!
//! Where it is known who stands in whose way, a [cycle](cycles) is proof. So is a wait that
//! [nobody is left to end](stranded). Any other deadlock is only [suspected](suspected).

use super::{Present, cycles, stranded, suspected};
use crate::findings::prelude::*;
use crate::model::Role;
use crate::model::snapshot::Names;
use crate::model::snapshot::ThreadSnapshot;

pub const RULE: Rule = Rule {
    name: "deadlock",
    severity: Severity::Fault,
    impact: Impact::Stops,
    one_for_each: Culprits::Parties,
    needs: &[KNOWN_HOLDERS],
    explains: &[
        (Link::SameProcess, &[Kind::TaskLeak, Kind::ThreadLeak]),
        (Link::SameThread, &[Kind::BlockingInAsync, Kind::LongHold]),
    ],
    describe: || {
        format!(
            "Threads wait for each other. It is only suspected where holders are unknown and all threads sleep, or two locks are awaited for {}",
            Span(suspected::MIN_WAIT)
        )
    },
    find,
};

const KNOWN_HOLDERS: Need = Need {
    if_unmet: Unmet::Hides,
    why_unmet: |run| {
        (run.names == Names::Missing && run.threads.iter().any(may_be_deadlocked))
            .then_some(STRIPPED)
    },
};

/// Without symbols, only its holder shows that a thread is stuck on a lock. This one's could not be learnt.
fn may_be_deadlocked(thread: &ThreadSnapshot) -> bool {
    thread.wait.as_ref().filter(|_| thread.is_present()).is_some_and(|wait| {
        let has_gap = wait.inspected.as_ref().is_some_and(|inspected| inspected.gap.is_some());
        wait.role == Some(Role::Futex) && wait.is_settled() && has_gap
    })
}

pub(super) fn find(case: &Case<'_>) -> Vec<Finding> {
    let present = Present::of(case);
    let mut findings = cycles::find(case, &present);
    findings.extend(stranded::full_pipes(case, &present));
    if findings.is_empty() {
        findings
            .extend(stranded::alone(case, &present).or_else(|| suspected::find(case, &present)));
    }
    findings
}
