//! Nothing is wrong that the kernel could show: the time goes to the program's own instructions.

use super::{Case, Finding, MILLISECOND, Rule, When, percent, total};
use crate::units::Span;

pub const RULE: Rule = Rule { find, when: When::NothingElseWasFound };

const SHORTEST: u64 = 100 * MILLISECOND;
const LARGEST_KERNEL_PERCENT: u64 = 10;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let running = case.sum(|thread| thread.running_ns);
    let runnable = case.sum(|thread| thread.runnable_ns);
    let idle = case.process.time_at_demand.first().copied().unwrap_or(0);
    let in_locks = total(case.locks.iter().filter(|lock| lock.contention).map(|lock| lock.wait_ns));
    let in_calls = case.time_awake_in_calls();
    let elsewhere = total([runnable, idle, in_locks, in_calls]);
    let has_seen_all = case.snapshot.complete && case.snapshot.has_all_calls;
    if running < SHORTEST || elsewhere > running / 10 || !has_seen_all {
        return Vec::new();
    }
    let share =
        percent(running.saturating_sub(in_calls), total([running, runnable, idle, in_locks]));
    // A page fault is time on a CPU and in no call, so only the kernel's own count can rule it out.
    let message = match case.kernel_percent() {
        Some(kernel) if kernel > LARGEST_KERNEL_PERCENT => return Vec::new(),
        Some(kernel) => format!(
            "the kernel is not the cause: {}% of the time is on-CPU, in the program's own code",
            share.min(100 - kernel)
        ),
        None => format!(
            "{share}% of the time is on-CPU, in the program's own code or in its page faults"
        ),
    };
    let evidence = format!(
        "{} running, {} of it in calls; {} in the run queue; {} waiting for locks",
        Span(running),
        Span(in_calls),
        Span(runnable),
        Span(in_locks)
    );
    let remedy = "use a CPU profiler such as `perf record -g`; cache misses and false sharing count as on-CPU time";
    vec![Finding {
        tids: case.busy_threads(),
        evidence: vec![evidence],
        ..case.finding("on-cpu", message, remedy)
    }]
}
