//! One function takes most of the CPU time.

use super::CpuProfile;
use crate::findings::prelude::*;
use crate::model::snapshot::Culprit;

pub const RULE: Rule = Rule {
    name: "on-cpu",
    severity: Severity::Note,
    impact: Impact::Slows,
    one_for_each: Culprits::Process,
    needs: &[CPU_SAMPLES],
    explains: &[],
    describe: || {
        format!(
            "One function takes {} and {MIN_PERCENT_OF_CPU_TIME}% of the CPU time",
            Span(MIN_FUNCTION_TIME)
        )
    },
    find,
};

const CPU_SAMPLES: Need = Need {
    if_unmet: Unmet::Weakens,
    why_unmet: |run| (!run.visibility.cpu_samples).then_some("there are no samples of CPU time"),
};

const MIN_FUNCTION_TIME: u64 = 200 * MILLISECOND;
const MIN_PERCENT_OF_CPU_TIME: u64 = 50;
/// Every program has a hottest function. It matters only if it keeps a CPU busy for this much of the run.
const MIN_PERCENT_OF_RUN: u64 = 25;

fn find(case: &Case<'_>) -> Vec<Finding> {
    hot_function(case).into_iter().collect()
}

fn hot_function(case: &Case<'_>) -> Option<Finding> {
    let profile = &case.process.analyses.profile;
    let hottest = profile.hottest.first().filter(|hottest| hottest.is_named)?;
    let share = percent(hottest.amount, profile.cpu_ns);
    // On a busy machine, and under ptrace, a function gets less of a CPU than it asks for, by the same
    // ratio as its process.
    let running = case.sum(|thread| thread.running_ns);
    let held_up = total([case.sum(|it| it.runnable_ns), case.sum(|it| it.stopped_ns)]);
    let wanted = percent(running.saturating_add(held_up), running).max(100);
    let of_run = percent(hottest.amount, case.process.duration_ns).saturating_mul(wanted) / 100;
    if hottest.amount < MIN_FUNCTION_TIME
        || share < MIN_PERCENT_OF_CPU_TIME
        || of_run < MIN_PERCENT_OF_RUN
    {
        return None;
    }
    let message = format!(
        "{} takes {share}% of the CPU time: {} in a run of {}",
        hottest.name,
        Span(hottest.amount),
        Span(case.process.duration_ns)
    );
    Some(Finding {
        tids: case.busy_threads(),
        evidence: shares(profile).skip(1).collect(),
        stack: hottest.stack.clone(),
        cost_ns: Some(hottest.amount),
        ..case.finding(Kind::OnCpu, message, REMEDY)
    })
}

const REMEDY: &str = "this is where the time goes, and need be no fault; `tracer export -o cpu.svg` draws who calls it";

/// A line for each of the hottest functions.
fn shares(profile: &CpuProfile) -> impl Iterator<Item = String> {
    let line = |hot: &Culprit| {
        let share = percent(hot.amount, profile.cpu_ns);
        (share > 0).then(|| format!("{share}% ({}) in {}", Span(hot.amount), hot.name))
    };
    profile.hottest.iter().filter_map(line)
}

impl Case<'_> {
    /// Time in calls and not asleep. It includes the wait for a CPU after a sleep.
    pub(super) fn time_awake_in_calls(&self) -> Nanos {
        if !self.snapshot.visibility.call_boundaries {
            return self.process.analyses.profile.in_calls_ns;
        }
        self.sum(|thread| Some(thread.call_ns?.saturating_sub(thread.blocked_ns?)))
    }

    /// Whether that is of all its calls: each was timed, or in a light trace the timer has sampled them.
    pub(super) fn knows_time_in_calls(&self) -> bool {
        let sees = self.snapshot.visibility;
        sees.every_call || (!sees.call_boundaries && self.process.analyses.profile.cpu_ns > 0)
    }
}
