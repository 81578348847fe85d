//! One function takes most of the CPU time of a program that also waits, as a service does.

use tracer_record::units::Span;

use super::{Case, Finding, MILLISECOND, Rule, When, on_cpu, percent};

/// Samples are as good as ever after a loss, and other findings do not explain this one.
pub const RULE: Rule = Rule { find, when: When::Always };

const SHORTEST: u64 = 200 * MILLISECOND;
const SMALLEST_PERCENT_OF_CPU_TIME: u64 = 50;
/// Every program has a hottest function. It matters only if it keeps a CPU busy for this much of the run.
const SMALLEST_PERCENT_OF_RUN: u64 = 25;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let profile = &case.process.cpu_profile;
    let Some(hottest) = profile.hottest.first().filter(|hottest| hottest.is_named) else {
        return Vec::new();
    };
    let share = percent(hottest.amount, profile.cpu_ns);
    // On a busy machine a function gets less of a CPU than it asks for, by the same ratio as its process.
    let running = case.sum(|thread| thread.running_ns);
    let wanted =
        percent(running.saturating_add(case.sum(|thread| thread.runnable_ns)), running).max(100);
    let of_run = percent(hottest.amount, case.process.duration_ns).saturating_mul(wanted) / 100;
    if hottest.amount < SHORTEST
        || share < SMALLEST_PERCENT_OF_CPU_TIME
        || of_run < SMALLEST_PERCENT_OF_RUN
    {
        return Vec::new();
    }
    let message = format!(
        "{} takes {share}% of the CPU time: {} in a run of {}",
        hottest.name,
        Span(hottest.amount),
        Span(case.process.duration_ns)
    );
    vec![Finding {
        tids: case.busy_threads(),
        evidence: on_cpu::shares(profile).skip(1).collect(),
        stack: hottest.stack.clone(),
        cost_ns: Some(hottest.amount),
        ..case.finding("on-cpu", message, on_cpu::REMEDY)
    }]
}
