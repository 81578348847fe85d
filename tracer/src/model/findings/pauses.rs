//! The runtime stops its threads, again and again, while one of them works.

use std::collections::BTreeSet;

use super::{Case, Finding, percent, total};
use crate::units::{Count, Span};

const FEWEST: usize = 3;

pub fn find(case: &Case<'_>) -> Vec<Finding> {
    let pauses = &case.process.pauses;
    let Some(longest) =
        pauses.iter().max_by_key(|pause| pause.duration_ns).filter(|_| pauses.len() >= FEWEST)
    else {
        return Vec::new();
    };
    let time = total(pauses.iter().map(|pause| pause.duration_ns));
    let share = percent(time, case.process.duration_ns);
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
    vec![Finding {
        tids,
        evidence: vec![evidence],
        ..case.finding("stop-the-world", message, remedy)
    }]
}
