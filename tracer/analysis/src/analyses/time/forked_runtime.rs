//! A fork copies a runtime without its threads.

use super::DeadRuntime;
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "forked-runtime",
    severity: Severity::Fault,
    impact: Impact::Stops,
    one_for_each: Culprits::Process,
    needs: &[],
    explains: &[(Link::SameProcess, &[Kind::Hang, Kind::Stuck])],
    describe: || {
        "A forked child waits for a tokio runtime whose workers have stayed in its parent".into()
    },
    find,
};

fn find(case: &Case<'_>) -> Vec<Finding> {
    let all = case.snapshot.analyses.time.present.dead_runtimes.iter();
    let finding = |DeadRuntime { wait, fork, .. }: &DeadRuntime| {
        let place = fork.as_ref().map_or(String::new(), |fork| fork.place());
        Finding {
            tids: vec![case.process.pid],
            evidence: vec![format!("the child has waited {} in block_on{}", Span(wait.time_ns), wait.place())],
            stack: fork.as_ref().unwrap_or(wait).stack.clone(),
            ..case.finding(
                Kind::ForkedRuntime,
                format!("the runtime has no workers, since the process was forked after it had started{place}"),
                "fork before the runtime is built, which #[tokio::main] does first of all",
            )
        }
    };
    all.filter(|it| it.pid == case.process.pid).map(finding).collect()
}
