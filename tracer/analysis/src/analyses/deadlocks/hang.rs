//! Every thread is asleep, and no lock is to blame.

use super::{Present, Sleeper, deadlock, suspected};
use crate::findings::prelude::*;
use crate::model::Role;

pub const RULE: Rule = Rule {
    name: "hang",
    severity: Severity::Fault,
    impact: Impact::Stops,
    one_for_each: Culprits::Process,
    needs: &[],
    explains: &[],
    describe: || {
        format!("All threads have slept for {} with no timeout, none on a lock", Span(MIN_SLEEP))
    },
    find,
};

const MIN_SLEEP: Nanos = 1000 * MILLISECOND;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let present = Present::of(case);
    let asleep = present.asleep();
    let is_long = |sleeper: &Sleeper<'_>| sleeper.wait.age_ns >= MIN_SLEEP || sleeper.wait.at_least;
    let hangs = !asleep.is_empty() && asleep.len() == present.count && asleep.iter().all(is_long);
    if hangs && deadlock::find(case).is_empty() { vec![hang(case, &asleep)] } else { Vec::new() }
}

fn hang(case: &Case<'_>, asleep: &[Sleeper<'_>]) -> Finding {
    let message = format!(
        "the process hangs: {} asleep with no timeout, and none awake to wake them",
        Count(asleep.len() as u64, "thread")
    );
    let remedy =
        "look for a notify or a send that came too early or never, or a sender that is not dropped";
    let tids = asleep.iter().map(|sleeper| sleeper.thread.tid).collect();
    // A thread that joins another is only waiting for that one.
    let first = asleep.iter().min_by_key(|sleeper| sleeper.wait.role == Some(Role::Join));
    let stack = first.map(Sleeper::stack).unwrap_or_default();
    let message = match first.and_then(|first| first.wait.site.as_ref()) {
        Some(site) => format!("{message}; one waits in {site}"),
        None => message,
    };
    Finding {
        evidence: suspected::evidence(asleep, &[]),
        tids,
        stack,
        site: first.and_then(|first| first.wait.site.clone()),
        ..case.finding(Kind::Hang, message, remedy)
    }
}
