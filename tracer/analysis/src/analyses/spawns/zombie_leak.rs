//! The process keeps starting children, and does not wait for them once they have ended.

use tracer_syscall::nr;

use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "zombie-leak",
    severity: Severity::Fault,
    impact: Impact::Grows,
    one_for_each: Culprits::Process,
    needs: &[Need::LONG_RUN],
    explains: &[],
    describe: || {
        format!(
            "Children that have ended and were not waited for rise by {MIN_GAIN} over {}",
            Span(MIN_RISE_TIME)
        )
    },
    find,
};

const MIN_GAIN: u64 = 10;
const MIN_RISE_TIME: Nanos = 500 * MILLISECOND;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let spawns = &case.process.analyses.spawns;
    // One that waits for its children in order leaves the quick ones until a slow one has ended.
    let mut calls = case.threads.iter().filter_map(|thread| thread.wait.as_ref()?.call);
    let is_waiting = calls.any(|call| matches!(call, nr::WAIT4 | nr::WAITID));
    let may_have_reaped_unseen =
        case.process.exit.status.is_some() && !case.snapshot.visibility.every_call;
    let rise = spawns.zombies.filter(|it| it.gain() >= MIN_GAIN && it.time() >= MIN_RISE_TIME);
    let Some(rise) = rise.filter(|_| !is_waiting && !may_have_reaped_unseen) else {
        return Vec::new();
    };
    let message = format!(
        "children that have ended pile up as zombies by {} a second, to {}",
        rise.per_second(),
        rise.to
    );
    let remedy = "call wait or try_wait on each Child, since dropping one does not; until then each keeps a process id";
    let finding =
        Finding { ts: Some(rise.ended), ..case.finding(Kind::ZombieLeak, message, remedy) };
    vec![finding.blaming(spawns.forker.as_ref())]
}
