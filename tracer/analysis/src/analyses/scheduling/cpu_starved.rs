//! The process wants a CPU, and other processes have them.

use super::RUN_QUEUE;
use super::cpu_throttled;
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "cpu-starved",
    severity: Severity::Note,
    impact: Impact::Slows,
    one_for_each: Culprits::Process,
    needs: &[Need::NO_LOSS, RUN_QUEUE],
    explains: &[(Link::SameProcess, &[Kind::OnCpu])],
    describe: || {
        format!(
            "Other processes take {} and {MIN_PERCENT}% of the CPU time that it wants",
            Span(MIN_TIME_MISSED)
        )
    },
    find,
};

const MIN_TIME_MISSED: u64 = 300 * MILLISECOND;
/// To share a CPU with one other is ordinary.
const MIN_PERCENT: u64 = 55;
const NAMED: usize = 3;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let Some(cpus) =
        case.process.cpu_count.filter(|_| cpu_throttled::throttled(case.process).is_none())
    else {
        return Vec::new();
    };
    // What it would have had alone. Its threads also wait for each other, which is not counted here.
    let demands = (0..).zip(&case.process.time_at_demand);
    let seen = total(
        demands.map(|(threads, time): (u64, _)| time.saturating_mul(threads.min(cpus.into()))),
    );
    // Folded threads have wanted at least the CPU time that they got. Their short waits may have been for
    // each other, so those count as wanted, and never as missed.
    let (folded, capacity) =
        (case.process.folded, case.process.duration_ns.saturating_mul(cpus.into()));
    let wanted = total([seen, folded.running, folded.runnable]).min(capacity);
    let unmet = total([seen, folded.running]).min(capacity).saturating_sub(case.cpu_time());
    // A light trace does not see a folded thread take a CPU, so this may include the process's own turns.
    let taken = &case.process.analyses.scheduling;
    let missed = total(taken.iter().map(|(_, time)| *time)).min(unmet);
    let share = percent(missed, wanted);
    if missed < MIN_TIME_MISSED || share < MIN_PERCENT {
        return Vec::new();
    }

    // A task is named only for the stretches that it began by a preemption. One with a small part proves nothing.
    let rivals = taken
        .iter()
        .filter(|(_, time)| *time >= missed / 10)
        .filter_map(|(name, time)| Some((name.as_ref()?, missed.min(*time))));
    let first =
        rivals.clone().next().map_or(String::new(), |(name, _)| format!(", above all {name},"));
    let message = format!(
        "threads queue behind other processes{first} for {share}% of the time that they want a CPU"
    );
    let mut evidence = vec![format!(
        "it wanted {} of {}, and went without {}",
        Span(wanted),
        Count(cpus.into(), "CPU"),
        Span(missed)
    )];
    evidence.extend(
        rivals
            .take(NAMED)
            .map(|(name, time)| format!("{} of that began when {name} took its CPU", Span(time))),
    );
    evidence.extend(
        case.process
            .analyses
            .profile
            .hottest
            .first()
            .map(|hottest| format!("most of the time that it got went to {}", hottest.name)),
    );
    let remedy = "move the other work away, or give this process more weight (nice, cpu.weight) or CPUs of its own";
    vec![Finding {
        tids: case.busy_threads(),
        evidence,
        stack: case
            .process
            .analyses
            .profile
            .hottest
            .first()
            .filter(|hottest| hottest.is_own)
            .map(|hottest| hottest.stack.clone())
            .unwrap_or_default(),
        cost_ns: Some(missed),
        ..case.finding(Kind::CpuStarved, message, remedy)
    }]
}
