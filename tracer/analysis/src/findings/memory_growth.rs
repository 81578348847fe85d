//! The process's memory keeps growing, long after any warm-up.

use tracer_record::units::{Bytes, Span};

use super::{Case, Finding, MILLISECOND, Rule, When, percent};
use crate::model::snapshot::{MemoryGrowth, Rise};

/// The kernel's figure is as good as ever after a loss.
pub const RULE: Rule = Rule { find, when: When::Always };

const MIB: u64 = 1 << 20;
const SHORTEST: u64 = 500 * MILLISECOND;
/// It must gain either the first, and a tenth of what it had, or the second.
const SMALLEST: u64 = 8 * MIB;
const LARGE: u64 = 64 * MIB;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let growth = &case.process.conduct.memory;
    let matters = |rise: &Rise| {
        let is_large = rise.gain() >= LARGE || rise.gain() >= SMALLEST.max(rise.from / 10);
        is_large && rise.time() >= SHORTEST && !is_working_set(case, growth, rise)
    };
    growth.leak.rise.filter(matters).map(|rise| finding(case, rise)).into_iter().collect()
}

/// A compiler or a sort works flat out, needs more memory as it goes, and ends. Such a program has
/// a fault only if the growth lasts, and one function of its own piles up nearly all of it.
fn is_working_set(case: &Case<'_>, growth: &MemoryGrowth, rise: &Rise) -> bool {
    const ONE_FUNCTION_PERCENT: u64 = 80;
    // On a busy machine even a program that mostly sleeps is mostly in the run queue, so that time is left out.
    let unhindered = case.process.duration_ns.saturating_sub(case.sum(|thread| thread.runnable_ns));
    let is_batch = case.process.exit.status.is_some() && case.cpu_time() > unhindered / 2;
    let has_one_cause = growth.leak.culprit.as_ref().is_some_and(|culprit| {
        culprit.is_own && percent(culprit.amount, culprit.total) >= ONE_FUNCTION_PERCENT
    });
    // One that does little else than fill them has its finding in `page-faults`.
    let only_fills_blocks = growth.is_in_large_blocks
        && (case.process.memory.peak_ns < rise.began || case.kernel_percent() > Some(50));
    is_batch && (!has_one_cause || rise.time() < 2 * SHORTEST || only_fills_blocks)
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
        ..case.finding("memory-growth", message, remedy)
    };
    finding.blaming(case.process.conduct.memory.leak.culprit.as_ref())
}
