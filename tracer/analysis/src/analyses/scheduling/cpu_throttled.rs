//! A cgroup over the process uses up its CPU quota, and the kernel stops it until the next period.

use crate::findings::prelude::*;
use crate::model::snapshot::{ProcessSnapshot, Throttled};

pub const RULE: Rule = Rule {
    name: "cpu-throttled",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Process,
    needs: &[Need::USAGE_SAMPLES],
    explains: &[(Link::SameProcess, &[Kind::Oversubscription, Kind::LongPoll, Kind::OnCpu])],
    describe: || {
        format!(
            "A cgroup's CPU quota stops the process in {MIN_PERIODS} periods, and {MIN_PERCENT}% of all"
        )
    },
    find,
};

const MIN_PERIODS: u64 = 3;
const MIN_PERCENT: u64 = 20;

/// Where the quota cannot be seen, this stands for three of the usual periods.
const MIN_STOPPED_TIME: Nanos = 100_000_000;

/// The quota that has stopped the process for longest. One that can be seen comes before any that cannot.
pub fn throttled(process: &ProcessSnapshot) -> Option<&Throttled> {
    let matters = |it: &&Throttled| match it.quota_ns {
        0 => {
            it.throttled_ns >= MIN_STOPPED_TIME
                && percent(it.throttled_ns, process.duration_ns) >= MIN_PERCENT
        }
        _ => it.throttled >= MIN_PERIODS && percent(it.throttled, it.periods) >= MIN_PERCENT,
    };
    process.throttled.iter().filter(matters).max_by_key(|it| (it.quota_ns > 0, it.throttled_ns))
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

    let used = percent(case.cpu_time(), case.process.duration_ns);
    let allowed = percent(group.quota_ns, group.period_ns);
    let (quota, period, stopped) =
        (Span(group.quota_ns), Span(group.period_ns), Span(group.throttled_ns));
    let (message, usage) = match group.quota_ns {
        0 => (
            format!("the CPU quota of a cgroup above the process's own stopped it for {stopped}"),
            format!(
                "that cgroup, such as a pod's, cannot be seen from here; this process used {used}% of a CPU"
            ),
        ),
        _ => (
            format!(
                "a CPU quota of {quota} in every {period} stopped the process in {} of {} periods",
                group.throttled, group.periods
            ),
            format!("it may use {allowed}% of a CPU, and this process used {used}%"),
        ),
    };
    let evidence =
        vec![format!("the cgroup {} was stopped for {stopped} in all", group.group), usage];
    let remedy = "raise the CPU limit (cpu.max, --cpus, or resources.limits.cpu), or do less; more threads only use the quota up sooner";
    let finding = Finding {
        tids: case.busy_threads(),
        evidence,
        cost_ns: Some(group.throttled_ns),
        ..case.finding(Kind::CpuThrottled, message, remedy)
    };
    // The quota may have gone to others in the group.
    vec![
        finding.blaming(
            case.process
                .analyses
                .profile
                .hottest
                .first()
                .filter(|_| group.quota_ns > 0 && used >= allowed / 2),
        ),
    ]
}
