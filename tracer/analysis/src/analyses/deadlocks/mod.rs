//! Threads that will never go on: a deadlock, or a hang.

mod cycles;
pub mod deadlock;
pub mod hang;
mod stranded;
mod suspected;
#[cfg(test)]
mod tests;

use crate::findings::prelude::*;
use crate::model::snapshot::{FrameSnapshot, ThreadSnapshot, WaitSnapshot};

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

impl<'a> Present<'a> {
    fn of(case: &Case<'a>) -> Self {
        let threads = case.threads.iter().copied().filter(|thread| thread.is_present());
        let sleeper =
            |thread: &'a ThreadSnapshot| Some(Sleeper { thread, wait: thread.wait.as_ref()? });
        Self { count: threads.clone().count(), sleepers: threads.filter_map(sleeper).collect() }
    }

    /// The threads that only one of their own process could wake, and that no wake-up is on its way to.
    fn asleep(&self) -> Vec<Sleeper<'a>> {
        let is_asleep = |Sleeper { wait, .. }: &Sleeper<'_>| {
            wait.is_settled() && wait.futex.as_ref().is_some_and(|futex| futex.is_private)
        };
        self.sleepers.iter().copied().filter(is_asleep).collect()
    }
}

impl Sleeper<'_> {
    /// `worker[7] has waited 1 s on mutex CACHE at main.rs:4`.
    fn waiting(&self) -> String {
        let at_least = if self.wait.at_least { "at least " } else { "" };
        let on = &self.wait.subject;
        format!("{} has waited {at_least}{} on {on}", self.thread.label(), Span(self.wait.age_ns))
    }

    fn stack(&self) -> Vec<FrameSnapshot> {
        self.wait.inspected.as_ref().map(|inspected| inspected.stack.clone()).unwrap_or_default()
    }
}

/// `culprits` are the threads to blame, and `what` is said of them after the verdict.
fn deadlock_of(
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
        ..case.finding(Kind::Deadlock, format!("{verdict}: {what}"), remedy)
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
