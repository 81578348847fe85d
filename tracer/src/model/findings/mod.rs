//! What is wrong, in plain words. Each rule is a file, and looks at one process of a snapshot.
//!
//! A finding on a healthy program costs trust in all the others, so the thresholds are high.

mod arena_growth;
mod contention;
mod deadlock;
mod on_cpu;
mod oversubscription;
mod pauses;
mod periodic_signals;
mod stack_overflow;
#[cfg(test)]
mod tests;
mod thread_churn;
mod thread_limit;
mod unnamed_threads;

use std::collections::HashMap;

use serde::Serialize;

use super::snapshot::{LockSnapshot, ProcessSnapshot, Snapshot, ThreadSnapshot};
use crate::record::{Nanos, Pid, Tid};

const MILLISECOND: Nanos = 1_000_000;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub pid: Pid,
    pub tids: Vec<Tid>,
    pub message: String,
    pub evidence: Vec<String>,
    pub remedy: String,
}

struct Case<'a> {
    snapshot: &'a Snapshot,
    process: &'a ProcessSnapshot,
    threads: Vec<&'a ThreadSnapshot>,
    locks: Vec<&'a LockSnapshot>,
}

type Rule = fn(&Case<'_>) -> Vec<Finding>;

/// Whether a rule holds up when events were lost. A thread whose sleep, name or end we missed would
/// count as busy, unnamed or alive.
#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Anything,
    NoLoss,
}

/// The gravest first.
const RULES: [(Rule, Needs); 10] = [
    (stack_overflow::find, Needs::Anything),
    (deadlock::find, Needs::Anything),
    (thread_limit::find, Needs::NoLoss),
    (oversubscription::find, Needs::NoLoss),
    (contention::find, Needs::Anything),
    (pauses::find, Needs::Anything),
    (thread_churn::find, Needs::Anything),
    (arena_growth::find, Needs::NoLoss),
    (periodic_signals::find, Needs::Anything),
    (unnamed_threads::find, Needs::NoLoss),
];

pub(super) fn find(snapshot: &Snapshot) -> Vec<Finding> {
    let mut threads: HashMap<Pid, Vec<_>> = HashMap::new();
    snapshot.threads.iter().for_each(|thread| threads.entry(thread.pid).or_default().push(thread));
    let mut cases = Vec::new();
    for process in &snapshot.processes {
        let locks = snapshot.locks.iter().filter(|lock| lock.pid == process.pid).collect();
        cases.push(Case {
            snapshot,
            process,
            threads: threads.remove(&process.pid).unwrap_or_default(),
            locks,
        });
    }
    let rules = RULES.iter().filter(|(_, needs)| snapshot.lost == 0 || *needs == Needs::Anything);
    let findings: Vec<_> = rules.flat_map(|(rule, _)| cases.iter().flat_map(rule)).collect();
    if findings.is_empty() { cases.iter().flat_map(on_cpu::find).collect() } else { findings }
}

impl Case<'_> {
    fn finding(&self, kind: &'static str, message: String, remedy: impl Into<String>) -> Finding {
        Finding {
            kind,
            pid: self.process.pid,
            tids: Vec::new(),
            message,
            evidence: Vec::new(),
            remedy: remedy.into(),
        }
    }

    fn sum(&self, of: impl Fn(&ThreadSnapshot) -> Option<u64>) -> u64 {
        total(self.threads.iter().filter_map(|thread| of(thread)))
    }
}

fn total(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}

fn percent(part: u64, whole: u64) -> u64 {
    (u128::from(part) * 100).checked_div(whole.into()).unwrap_or(0) as u64
}
