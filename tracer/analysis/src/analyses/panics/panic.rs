//! A thread or a task has panicked, whether or not something caught it.

use super::Panic;
use crate::findings::prelude::*;
use crate::model::snapshot::ProcessSnapshot;

pub const RULE: Rule = Rule {
    name: "panic",
    severity: Severity::Fault,
    impact: Impact::Stops,
    one_for_each: Culprits::Function,
    needs: &[HOOKS, EVERY_HOOK, PROOF, MESSAGES],
    explains: &[(Link::SameThread, &[Kind::Crash])],
    describe: || {
        "A panic's hook runs, even if the panic is caught. Not in a test that is meant to panic"
            .into()
    },
    find,
};

const HOOKS: Need = Need {
    if_unmet: Unmet::Hides,
    why_unmet: |run| (Need::EVERY_CALL.why_unmet)(run).filter(|_| !run.visibility.probed_panics),
};

const EVERY_HOOK: Need = Need {
    if_unmet: Unmet::Weakens,
    why_unmet: |run| {
        run.visibility
            .probed_panics
            .then_some("--light misses those in libraries and brief children")
    },
};

const PROOF: Need = Need {
    if_unmet: Unmet::Hides,
    why_unmet: |run| {
        run.processes.iter().any(|it| it.analyses.panics.has_unproven).then_some(STRIPPED)
    },
};

const MESSAGES: Need = Need {
    if_unmet: Unmet::Weakens,
    why_unmet: |run| {
        (!run.visibility.buffers).then_some("the trace is redacted, so it has no messages")
    },
};

fn find(case: &Case<'_>) -> Vec<Finding> {
    let panics =
        case.process.analyses.panics.places.iter().filter(|panic| !was_expected(case, panic));
    panics.map(|panic| finding(case, panic)).collect()
}

/// A harness exits with status 0 only if all its tests have passed, and one that ends in a panic passes
/// only if it is marked `should_panic`.
fn was_expected(case: &Case<'_>, panic: &Panic) -> bool {
    let harness = if panic.ends_a_test { Some(case.process) } else { rustdoc_of(case, panic) };
    harness.is_some_and(|harness| harness.exit.status == Some(0))
}

/// A test in the documentation is a program of its own, which rustdoc deletes too soon for its stacks
/// to have names. Since the edition of 2024, another of the same name stands between the two.
fn rustdoc_of<'a>(case: &Case<'a>, panic: &Panic) -> Option<&'a ProcessSnapshot> {
    const PANICKED: i32 = 101;
    let is_called = |process: &ProcessSnapshot, name| process.name.as_deref() == Some(name);
    let has_ended_it = panic.tid == case.process.pid && case.process.exit.status == Some(PANICKED);
    let parent = |child: &&ProcessSnapshot| {
        case.snapshot.processes.iter().find(|it| Some(it.pid) == child.parent)
    };
    let mut lineage = std::iter::successors(has_ended_it.then_some(case.process), parent).take(3);
    lineage.next().filter(|test| is_called(test, "rust_out"))?;
    lineage.find(|ancestor| is_called(ancestor, "rustdoc"))
}

fn finding(case: &Case<'_>, panic: &Panic) -> Finding {
    let thread = format!("{}[{}]", panic.thread.as_deref().unwrap_or("?"), panic.tid);
    let who = panic.task.as_ref().map_or(thread.clone(), |(_, task)| format!("{task} on {thread}"));
    let place = panic.location.as_ref().map_or(String::new(), |location| format!(" at {location}"));
    let evidence = vec![match panic.count {
        1 => format!("it happened once, at {}", Span(panic.ts)),
        count => format!("it happened there {}, first at {}", Count(count, "time"), Span(panic.ts)),
    }];
    let remedy = "return an error there instead; a panic that is caught still ends its thread's or task's work, and poisons the locks that it holds";
    let finding = Finding {
        tids: vec![panic.tid],
        tasks: panic.task.iter().map(|(id, _)| *id).collect(),
        evidence,
        ts: Some(panic.ts),
        ..case.finding(Kind::Panic, format!("{who} panicked{place}"), remedy)
    };
    let mut finding = finding.blaming(panic.culprit.as_ref());
    match &panic.message {
        Some(message) => finding.message += &format!(": {message}"),
        None => finding.evidence.push("its message was not captured".into()),
    }
    finding
}
