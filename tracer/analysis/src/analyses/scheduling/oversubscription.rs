//! The process's own threads want far more CPUs than it has. A machine that is busy with other work
//! also makes threads wait, but does not make them many.

use super::RUN_QUEUE;
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "oversubscription",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Process,
    needs: &[Need::NO_LOSS, RUN_QUEUE],
    explains: &[(Link::SameProcess, &[Kind::OnCpu, Kind::ArenaGrowth, Kind::UnnamedThreads])],
    describe: || {
        format!(
            "Over {MAX_THREADS_PER_CPU} of its threads want each CPU, for {} and half of its busy time",
            Span(MIN_CROWDED_TIME)
        )
    },
    find,
};

const MAX_THREADS_PER_CPU: usize = 2;
const MIN_CROWDED_TIME: u64 = 200 * MILLISECOND;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let (times, Some(cpus)) = (&case.process.time_at_demand, case.process.cpu_count) else {
        return Vec::new();
    };
    // The time during which at least this many threads wanted a CPU.
    let from = |threads: usize| total(times.iter().skip(threads).copied());
    let (busy, crowded) = (from(1), from(MAX_THREADS_PER_CPU * cpus as usize + 1));
    let (running, runnable) =
        (case.sum(|thread| thread.running_ns), case.sum(|thread| thread.runnable_ns));
    if crowded < MIN_CROWDED_TIME || crowded < busy / 2 || runnable < running {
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
    let hottest = &case.process.analyses.profile.hottest;
    let remedy = "run CPU-bound work on a pool of as many threads as CPUs: the same throughput, at a fraction of the latency";
    vec![
        Finding {
            tids: delayed.map(|thread| thread.tid).collect(),
            evidence: waits.chain(slices).collect(),
            cost_ns: Some(runnable),
            ..case.finding(Kind::Oversubscription, message, remedy)
        }
        .blaming(hottest.iter().find(|it| it.is_own).or(hottest.first())),
    ]
}
