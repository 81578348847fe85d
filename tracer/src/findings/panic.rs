//! A thread or a task has panicked, whether or not something caught it.

use super::{Case, Finding, Rule, When};
use crate::model::snapshot::{Panic, TestHarness};
use crate::units::{Count, Span};

pub const RULE: Rule = Rule { find, when: When::Always };

fn find(case: &Case<'_>) -> Vec<Finding> {
    let panics = case.process.conduct.panics.iter().filter(|panic| !was_expected(case, panic));
    panics.map(|panic| finding(case, panic)).collect()
}

/// A test that ends in a panic passes only if it is marked `should_panic`.
fn was_expected(case: &Case<'_>, panic: &Panic) -> bool {
    let mut processes = case.snapshot.processes.iter();
    let harness = match panic.harness {
        None => None,
        Some(TestHarness::SameProcess) => Some(case.process),
        Some(TestHarness::Parent) => processes.find(|it| Some(it.pid) == case.process.parent),
    };
    harness.is_some_and(|harness| harness.exit.status == Some(0))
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
        ..case.finding("panic", format!("{who} panicked{place}"), remedy)
    };
    let mut finding = finding.blaming(panic.culprit.as_ref());
    match &panic.message {
        Some(message) => finding.message += &format!(": {message}"),
        None => finding.evidence.push("its message was not captured".into()),
    }
    finding
}
