//! The process's cgroup uses up its CPU quota, and the kernel stops it until the next period.

use super::{Case, Finding, Rule, When, percent};
use crate::model::snapshot::{ProcessSnapshot, Throttled};
use crate::units::Span;

pub const RULE: Rule = Rule { find, when: When::Always };

const FEWEST_PERIODS: u64 = 3;
const SMALLEST_PERCENT: u64 = 20;

pub fn throttled(process: &ProcessSnapshot) -> Option<&Throttled> {
    let matters = |it: &&Throttled| {
        it.throttled >= FEWEST_PERIODS && percent(it.throttled, it.periods) >= SMALLEST_PERCENT
    };
    process.conduct.throttled.as_ref().filter(matters)
}

fn find(case: &Case<'_>) -> Vec<Finding> {
    let Some(group) = throttled(case.process) else { return Vec::new() };
    // It is said once for each group, of the process that has run most.
    let members = case
        .snapshot
        .processes
        .iter()
        .filter(|other| throttled(other).is_some_and(|it| it.group == group.group));
    if members
        .max_by_key(|member| member.running_ns)
        .is_some_and(|busiest| !std::ptr::eq(busiest, case.process))
    {
        return Vec::new();
    }

    let message = format!(
        "a CPU quota of {} in every {} stopped the process in {} of {} periods",
        Span(group.quota_ns),
        Span(group.period_ns),
        group.throttled,
        group.periods
    );
    let used = percent(case.cpu_time(), case.process.duration_ns);
    let allowed = percent(group.quota_ns, group.period_ns);
    let evidence = vec![
        format!("the cgroup {} was stopped for {} in all", group.group, Span(group.throttled_ns)),
        format!("it may use {allowed}% of a CPU, and this process used {used}%"),
    ];
    let remedy = "raise the CPU limit (cpu.max, --cpus, or resources.limits.cpu), or do less; more threads only use the quota up sooner";
    let finding = Finding {
        tids: case.busy_threads(),
        evidence,
        cost_ns: Some(group.throttled_ns),
        ..case.finding("cpu-throttled", message, remedy)
    };
    // The quota may have gone to others in the group.
    vec![finding.blaming(case.hottest().filter(|_| used >= allowed / 2))]
}
