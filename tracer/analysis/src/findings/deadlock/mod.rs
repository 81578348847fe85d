//! Threads that wait for each other.
//!
//! Where it is known who stands in whose way, a [cycle](cycles) is proof. So is a wait that
//! [nobody is left to end](stranded). Any other deadlock is only [suspected](suspected).

mod cycles;
mod stranded;
mod suspected;

use tracer_record::units::Span;

use super::{Case, Finding, Rule, When};
use crate::model::snapshot::{FrameSnapshot, ThreadSnapshot, WaitSnapshot};

pub const RULE: Rule = Rule { find, when: When::Always };

const MAX_EVIDENCE: usize = 12;

/// A thread in a call.
#[derive(Clone, Copy)]
struct Sleeper<'a> {
    thread: &'a ThreadSnapshot,
    wait: &'a WaitSnapshot,
}

/// The threads that are alive, or were when the process was ended.
struct Present<'a> {
    count: usize,
    sleepers: Vec<Sleeper<'a>>,
}

fn find(case: &Case<'_>) -> Vec<Finding> {
    let threads = case.threads.iter().copied().filter(|thread| thread.is_present());
    let sleepers =
        threads.clone().filter_map(|thread| Some(Sleeper { thread, wait: thread.wait.as_ref()? }));
    let present = Present { count: threads.count(), sleepers: sleepers.collect() };

    let mut findings = cycles::find(case, &present);
    findings.extend(stranded::full_pipes(case, &present));
    if findings.is_empty() {
        findings
            .extend(stranded::alone(case, &present).or_else(|| suspected::find(case, &present)));
    }
    findings
}

impl Sleeper<'_> {
    /// `worker[7] has waited 1 s on mutex CACHE at main.rs:4`.
    fn waiting(&self) -> String {
        let at_least = if self.wait.at_least { "at least " } else { "" };
        let on = self.wait.on.split(", held by thread").next().unwrap_or_default();
        format!("{} has waited {at_least}{} on {on}", self.thread.label(), Span(self.wait.age_ns))
    }

    fn stack(&self) -> Vec<FrameSnapshot> {
        self.wait.inspected.as_ref().map(|inspected| inspected.stack.clone()).unwrap_or_default()
    }
}

/// `culprits` are the threads to blame, and `what` is said of them after the verdict.
fn deadlock(
    case: &Case<'_>,
    is_proven: bool,
    culprits: &[Sleeper<'_>],
    what: &str,
    remedy: &str,
) -> Finding {
    let verdict = if is_proven { "deadlock" } else { "suspected deadlock" };
    Finding {
        tids: culprits.iter().map(|sleeper| sleeper.thread.tid).collect(),
        stack: culprits.first().map(Sleeper::stack).unwrap_or_default(),
        proven: Some(is_proven),
        ts: culprits.iter().map(|sleeper| sleeper.wait.began_ns).max(),
        ..case.finding("deadlock", format!("{verdict}: {what}"), remedy)
    }
}

fn names(all: impl ExactSizeIterator<Item = String>) -> String {
    const NAMED: usize = 4;
    let more = all.len().checked_sub(NAMED).filter(|&more| more > 0);
    let names: Vec<_> = all.take(NAMED).chain(more.map(|more| format!("{more} more"))).collect();
    names.join(" and ")
}

fn first_lines(all: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    let more = all.len().checked_sub(MAX_EVIDENCE).filter(|&more| more > 0);
    all.take(MAX_EVIDENCE).chain(more.map(|more| format!("and {more} more"))).collect()
}
