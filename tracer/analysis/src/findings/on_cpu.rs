//! The time goes to the program's own instructions. With a profile, this says to which.

use tracer_record::units::Span;

use super::{Case, Finding, MILLISECOND, Rule, When, percent, total};
use crate::model::snapshot::{CpuProfile, Culprit};

pub const RULE: Rule = Rule { find, when: When::NothingElseWasFound };

const SHORTEST: u64 = 100 * MILLISECOND;
const LARGEST_KERNEL_PERCENT: u64 = 10;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let running = case.sum(|thread| thread.running_ns);
    let runnable = case.sum(|thread| thread.runnable_ns);
    let idle = case.process.time_at_demand.first().copied().unwrap_or(0);
    let in_locks = total(case.locks.iter().filter(|lock| lock.contention).map(|lock| lock.wait_ns));
    let in_calls = case.time_awake_in_calls();
    // Time in the run queue says how busy the machine is, and nothing of what the program does.
    let elsewhere = total([idle, in_locks, in_calls]);
    let has_seen_all = case.snapshot.complete && case.knows_time_in_calls();
    if running < SHORTEST || elsewhere > running / 10 || !has_seen_all {
        return Vec::new();
    }
    let share = percent(running.saturating_sub(in_calls), total([running, idle, in_locks]));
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
    let times = format!(
        "{} running, {} of it in calls; {} in the run queue; {} waiting for locks",
        Span(running),
        Span(in_calls),
        Span(runnable),
        Span(in_locks)
    );
    let profile = &case.process.cpu_profile;
    let finding = match profile.hottest.first() {
        Some(hottest) => Finding {
            evidence: std::iter::once(times).chain(shares(profile)).collect(),
            stack: hottest.stack.clone(),
            ..case.finding("on-cpu", format!("{message}, most of all in {}", hottest.name), REMEDY)
        },
        None => Finding {
            evidence: vec![times],
            ..case.finding("on-cpu", message, "trace with a --sample-rate above 0 to see the functions; cache misses and false sharing count as on-CPU time")
        },
    };
    vec![Finding { tids: case.busy_threads(), cost_ns: Some(running), ..finding }]
}

pub const REMEDY: &str = "do less there, or do it less often; `tracer export -o cpu.svg` draws who calls it. Cache misses and false sharing count as on-CPU time";

/// A line for each of the hottest functions.
pub fn shares(profile: &CpuProfile) -> impl Iterator<Item = String> {
    let line = |hot: &Culprit| {
        let share = percent(hot.amount, profile.cpu_ns);
        (share > 0).then(|| format!("{share}% ({}) in {}", Span(hot.amount), hot.name))
    };
    profile.hottest.iter().filter_map(line)
}
