//! The process's own threads want far more CPUs than it has. A machine that is busy with other work
//! also makes threads wait, but does not make them many.

use tracer_record::units::{Count, Span};

use super::{Case, Finding, MILLISECOND, Rule, When, percent, total};

pub const RULE: Rule = Rule { find, when: When::NothingWasLost };

const SHORTEST: u64 = 200 * MILLISECOND;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let (times, Some(cpus)) = (&case.process.time_at_demand, case.process.cpu_count) else {
        return Vec::new();
    };
    // The time during which at least this many threads wanted a CPU.
    let from = |threads: usize| total(times.iter().skip(threads).copied());
    let (busy, crowded) = (from(1), from(2 * cpus as usize + 1));
    let (running, runnable) =
        (case.sum(|thread| thread.running_ns), case.sum(|thread| thread.runnable_ns));
    if crowded < SHORTEST || crowded < busy / 2 || runnable < running {
        return Vec::new();
    }
    // The median demand, over the time in which there was any.
    let typical = (1..times.len()).rev().find(|&threads| from(threads) >= busy / 2).unwrap_or(1);
    let message = format!(
        "about {typical} threads compete for {}, and spend {}% of their busy time in the run queue",
        Count(cpus.into(), "CPU"),
        percent(runnable, running.saturating_add(runnable))
    );
    let histograms = &case.snapshot.scheduler.histograms;
    let waits = histograms
        .run_queue_wait
        .iter()
        .map(|wait| format!("run-queue wait p50 {}, p99 {}", Span(wait.p50_ns), Span(wait.p99_ns)));
    let slices = histograms.time_slice.iter().map(|slice| {
        format!(
            "{}, time slice p50 {}",
            Count(case.sum(|thread| thread.involuntary), "preemption"),
            Span(slice.p50_ns)
        )
    });
    let delayed = case.threads.iter().filter(|thread| thread.runnable_ns > thread.running_ns);
    let remedy = "run CPU-bound work on a pool of as many threads as CPUs: the same throughput, at a fraction of the latency";
    vec![
        Finding {
            tids: delayed.map(|thread| thread.tid).collect(),
            evidence: waits.chain(slices).collect(),
            cost_ns: Some(runnable),
            ..case.finding("oversubscription", message, remedy)
        }
        .blaming(case.hottest()),
    ]
}
