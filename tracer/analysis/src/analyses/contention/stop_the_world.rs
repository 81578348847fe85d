//! The runtime stops its threads, again and again, while one of them works.

use std::collections::BTreeSet;

use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "stop-the-world",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Process,
    needs: &[],
    explains: &[(Link::SameFunction, &[Kind::OnCpu])],
    describe: || {
        format!("One thread stops the others {MIN_PAUSES} times, for {MIN_PERCENT}% of the run")
    },
    find,
};

const MIN_PAUSES: usize = 3;
/// Every JVM stops now and then, for a moment, and is none the worse.
const MIN_PERCENT: u64 = 1;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let pauses = &case.process.pauses;
    let time = total(pauses.iter().map(|pause| pause.duration_ns));
    let share = percent(time, case.process.duration_ns);
    let Some(longest) = pauses.iter().max_by_key(|pause| pause.duration_ns) else {
        return Vec::new();
    };
    if pauses.len() < MIN_PAUSES || share < MIN_PERCENT {
        return Vec::new();
    }
    let message = format!(
        "{} took {}, {share}% of the run",
        Count(pauses.len() as u64, "stop-the-world pause"),
        Span(time)
    );
    let evidence = format!(
        "the longest, {} at {}: {} ran while {} waited for it",
        Span(longest.duration_ns),
        Span(longest.start_ns),
        longest.name,
        Count(longest.stopped.into(), "thread")
    );
    let tids = pauses.iter().map(|pause| pause.tid).collect::<BTreeSet<_>>().into_iter().collect();
    let remedy = "each pause adds to the latency of all work under way; in a collector, allocate less or give it a larger heap";
    vec![
        Finding {
            tids,
            evidence: vec![evidence],
            ts: Some(longest.start_ns),
            cost_ns: Some(time.saturating_mul(longest.stopped.into())),
            ..case.finding(Kind::StopTheWorld, message, remedy)
        }
        .blaming(case.process.analyses.spawns.broadcaster.as_ref()),
    ]
}
