//! The process's memory keeps growing, long after any warm-up.

use crate::findings::prelude::*;
use crate::model::snapshot::{Culprit, Rise};

pub const RULE: Rule = Rule {
    name: "memory-growth",
    severity: Severity::Fault,
    impact: Impact::Grows,
    one_for_each: Culprits::Process,
    needs: &[Need::LONG_RUN, Need::USAGE_SAMPLES, FAULT_SAMPLES],
    explains: &[
        (Link::SameProcess, &[Kind::ArenaGrowth]),
        (Link::SameFunction, &[Kind::PageFaults, Kind::OnCpu]),
    ],
    describe: || {
        format!(
            "Anonymous memory rises for {}, by {} and a tenth, or by {}. At most a note if the process computes flat out and exits",
            Span(MIN_RISE_TIME),
            Bytes(MIN_GAIN),
            Bytes(LARGE_GAIN)
        )
    },
    find,
};

const FAULT_SAMPLES: Need = Need {
    if_unmet: Unmet::Weakens,
    why_unmet: |run| {
        (run.visibility.stacks && !run.visibility.fault_samples).then_some("to name the code that grows through jemalloc or mimalloc takes eBPF, as root or through the daemon")
    },
};

const MIB: u64 = 1 << 20;
const MIN_RISE_TIME: Nanos = 500 * MILLISECOND;
/// Growth counts from 64 MiB, or from 8 MiB if that is a tenth of the process.
const MIN_GAIN: u64 = 8 * MIB;
const LARGE_GAIN: u64 = 64 * MIB;
/// A function with this share of the growth is taken for its one cause.
const ONE_CAUSE_PERCENT: u64 = 80;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let leak = &case.process.analyses.growth;
    let matters = |rise: &Rise| {
        let is_large = rise.gain() >= LARGE_GAIN || rise.gain() >= MIN_GAIN.max(rise.from / 10);
        is_large && rise.time() >= MIN_RISE_TIME
    };
    let Some(rise) = leak.rise.filter(matters) else { return Vec::new() };
    let mut finding = finding(case, rise);
    if is_batch_job(case) {
        // Nothing that we measure tells a leak from the working set of a compiler or a sort. So there
        // is no verdict, and there is something to say only if one function can be named.
        let is_the_cause =
            |it: &Culprit| it.is_own && percent(it.amount, it.total) >= ONE_CAUSE_PERCENT;
        if !leak.culprit.as_ref().is_some_and(is_the_cause) {
            return Vec::new();
        }
        finding.severity = Severity::Note;
        finding.evidence.push(
            "the process computed flat out and then exited, so this may be its working set".into(),
        );
    }
    vec![finding]
}

/// Whether the process has computed for most of its life, and has exited.
fn is_batch_job(case: &Case<'_>) -> bool {
    // On a busy machine even a program that mostly sleeps is mostly in the run queue, so that time is left out.
    let unhindered = case.process.duration_ns.saturating_sub(case.sum(|thread| thread.runnable_ns));
    case.process.exit.status.is_some() && case.cpu_time() > unhindered / 2
}

fn finding(case: &Case<'_>, rise: Rise) -> Finding {
    let message = format!(
        "memory grows by {} a second, from {} to {}",
        Bytes(rise.per_second()),
        Bytes(rise.start),
        Bytes(rise.to)
    );
    let evidence = vec![
        format!("it has kept rising for the last {}; if that is warm-up, the trace has not seen it end", Span(rise.time())),
        "this is no heap profile: it names the code that made the process take more, which need not be what keeps it".into(),
    ];
    let remedy = "bound the collection or queue that grows, or free what is done with; `tracer export --weight memory -o memory.svg` draws all that takes memory";
    let finding = Finding {
        evidence,
        ts: Some(rise.ended),
        ..case.finding(Kind::MemoryGrowth, message, remedy)
    };
    finding.blaming(case.process.analyses.growth.culprit.as_ref())
}
