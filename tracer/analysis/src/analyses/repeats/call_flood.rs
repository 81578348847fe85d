//! Much of the run goes on asking the kernel the same things again.

use tracer_syscall as syscall;

use super::USUAL_TIMES;
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "call-flood",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Process,
    needs: &[Need::RUNS_OF_CALLS],
    explains: &[(Link::SameFunction, &[Kind::OnCpu, Kind::SmallIo, Kind::Spinning])],
    describe: || {
        format!(
            "{MIN_CALLS} calls that ask about the same paths more than {USUAL_TIMES} times take {} and {MIN_PERCENT_OF_RUN}% of the run",
            Span(MIN_TIME)
        )
    },
    find,
};

const MIN_CALLS: u64 = 5000;
const MIN_TIME: Nanos = 100 * MILLISECOND;
const MIN_PERCENT_OF_RUN: u64 = 25;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let repeats = &case.process.analyses.repeats;
    let calls = total(repeats.calls.iter().map(|(_, sum)| sum.calls));
    let time = total(repeats.calls.iter().map(|(_, sum)| sum.time_ns));
    let unhindered = case.process.duration_ns.saturating_sub(case.sum(|it| it.runnable_ns));
    let share = percent(time, unhindered.max(case.cpu_time()).max(time));
    if calls < MIN_CALLS || time < MIN_TIME || share < MIN_PERCENT_OF_RUN {
        return Vec::new();
    }
    let lines = repeats.calls.iter().take(3).map(|&(call, sum)| {
        let (calls, things) = (Count(sum.calls, "call"), Count(sum.questions, "thing"));
        format!(
            "{calls} of {} ask about only {things}, and take {}",
            syscall::name(call),
            Span(sum.time_ns)
        )
    });
    let message = format!(
        "{} repeat earlier ones, and take {}, {share}% of the time",
        Count(calls, "call"),
        Span(time)
    );
    let remedy = "keep the answers and update only what has changed, or ask once after the loop";
    let finding = Finding {
        evidence: lines.collect(),
        cost_ns: Some(time),
        ..case.finding(Kind::CallFlood, message, remedy)
    };
    vec![finding.blaming(repeats.culprit.as_ref())]
}
