//! A collection keeps a large buffer, and uses little of it.

use crate::analyses::heap::OwnerRow;
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "unused-capacity",
    severity: Severity::Fault,
    impact: Impact::Grows,
    one_for_each: Culprits::Process,
    needs: &[Need::LONG_RUN, super::KNOWN_HEAP],
    explains: &[],
    describe: || {
        format!(
            "A collection has used under a quarter of its buffer for {} and half of the trace, and leaves {} and a quarter of the heap unused. A note if that is not resident",
            Span(MIN_TIME),
            Bytes(MIN_UNUSED)
        )
    },
    find,
};

const MIN_UNUSED: u64 = 16 << 20;
const MIN_TIME: Nanos = 400 * MILLISECOND;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let Some(heap) = &case.process.analyses.heap else { return Vec::new() };
    let least = MIN_UNUSED.max(heap.live_bytes.unwrap_or(0) / 4);
    let finding = |owner: &OwnerRow| {
        let it = owner.collection.filter(|_| {
            owner.roomy_for >= Some(MIN_TIME.max(heap.watched_ns / 2)) && owner.rise.is_none()
        })?;
        let used = (it.bytes / it.capacity.max(1)).saturating_mul(it.len);
        let (unused, resident) = (
            Some(it.bytes.saturating_sub(used)).filter(|&it| it >= least)?,
            it.resident_bytes.saturating_sub(used),
        );
        let message = format!(
            "{} has room for {} and holds {}, which leaves {} unused",
            owner.root,
            it.capacity,
            it.len,
            Bytes(unused)
        );
        let evidence = vec![
            format!("it is {}", owner.path),
            format!("{} of what is unused is resident", Bytes(resident)),
        ];
        let remedy = "call shrink_to_fit or shrink_to after a burst, or reserve less";
        let finding = Finding {
            evidence,
            severity: if resident >= MIN_UNUSED { Severity::Fault } else { Severity::Note },
            ts: Some(heap.ts),
            ..case.finding(Kind::UnusedCapacity, message, remedy)
        };
        let toucher = case
            .process
            .analyses
            .growth
            .culprit
            .as_ref()
            .filter(|it| it.amount >= resident / 2 && resident >= MIN_UNUSED);
        Some(finding.blaming(toucher.or(owner.holder.as_ref())))
    };
    heap.owners.iter().filter_map(finding).collect()
}
