//! Nothing is wrong that the kernel could show: the time goes to the program's own instructions.

use super::{Case, Finding, MILLISECOND, percent, total};
use crate::units::Span;

const SHORTEST: u64 = 100 * MILLISECOND;

pub fn find(case: &Case<'_>) -> Vec<Finding> {
    let (running, runnable) =
        (case.sum(|thread| thread.running_ns), case.sum(|thread| thread.runnable_ns));
    let idle = case.process.time_at_demand.first().copied().unwrap_or(0);
    let in_locks = total(case.locks.iter().filter(|lock| lock.contention).map(|lock| lock.wait_ns));
    // A call's time includes its sleep, and its wait for a CPU afterwards.
    let in_calls = case.sum(|thread| Some(thread.call_ns.saturating_sub(thread.blocked_ns?)));
    let elsewhere = total([runnable, idle, in_locks, in_calls]);
    let has_seen_all = case.snapshot.complete && case.snapshot.has_all_calls;
    if running < SHORTEST || elsewhere > running / 10 || !has_seen_all {
        return Vec::new();
    }
    let message = format!(
        "the kernel is not the cause: {}% of the time is on-CPU, in the program's own code",
        percent(running.saturating_sub(in_calls), total([running, runnable, idle, in_locks]))
    );
    let evidence = format!(
        "{} running, {} of it in calls; {} in the run queue; {} waiting for locks",
        Span(running),
        Span(in_calls),
        Span(runnable),
        Span(in_locks)
    );
    let busy = case.threads.iter().filter(|thread| thread.running_ns >= Some(running / 20));
    let remedy = "use a CPU profiler such as `perf record -g`; page faults, cache misses and false sharing count as on-CPU time";
    vec![Finding {
        tids: busy.map(|thread| thread.tid).collect(),
        evidence: vec![evidence],
        ..case.finding("on-cpu", message, remedy)
    }]
}
