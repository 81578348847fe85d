//! What is wrong, in plain words. Each rule is a file, and looks at one process of a snapshot.
//!
//! A finding on a healthy program costs trust in all the others, so the thresholds are high.

mod case;
mod library_lock;
mod order;
mod stalls;
#[cfg(test)]
mod tests;
mod trigger;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use case::Case;
pub use order::{is_fatal, kinds};
use serde::Serialize;
use tracer_record::{Nanos, Pid, TaskId, Tid};

use crate::model::snapshot::{Addr, Culprit, FrameSnapshot, Snapshot};

/// Declares each of these files, and lists the `RULE` in it.
macro_rules! rules {
    ($($file:ident,)*) => {
        $(mod $file;)*

        const RULES: &[Rule] = &[$($file::RULE,)*];
    };
}

// Findings that `order` ranks alike stay in this order.
rules! {
    stack_overflow,
    deadlock,
    task_deadlock,
    panic,
    crash,
    thread_limit,
    blocking_in_async,
    long_poll,
    task_leak,
    thread_leak,
    descriptor_leak,
    memory_growth,
    small_io,
    spinning,
    cpu_throttled,
    cpu_starved,
    long_hold,
    oversubscription,
    contention,
    stop_the_world,
    hot_function,
    page_faults,
    thread_churn,
    arena_growth,
    periodic_signals,
    unnamed_threads,
    on_cpu,
}

const MILLISECOND: Nanos = 1_000_000;
/// The most findings of one kind that one process has. A warning tells of the rest.
const MAX_OF_A_KIND: usize = 64;

struct Rule {
    find: fn(&Case<'_>) -> Vec<Finding>,
    when: When,
}

/// When a rule is tried.
#[derive(Clone, Copy, PartialEq)]
enum When {
    Always,
    /// A thread whose sleep, name or end was lost would count as busy, unnamed or alive.
    NothingWasLost,
    NothingElseWasFound,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub pid: Pid,
    pub tids: Vec<Tid>,
    /// The async tasks to blame.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskId>,
    pub message: String,
    pub evidence: Vec<String>,
    pub remedy: String,
    /// The code to blame, innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<FrameSnapshot>,
    /// Of a deadlock: it is more than suspected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proven: Option<bool>,
    /// When it happened, or was worst.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ts: Option<Nanos>,
    /// The time that threads have lost to it, or spent on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_ns: Option<Nanos>,
    /// The kind of the finding that explains this one. It follows that one in the list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symptom_of: Option<&'static str>,
    /// A daemon has saved this dump because of it.
    #[serde(rename = "trigger", skip_serializing_if = "std::ops::Not::not")]
    pub is_trigger: bool,
    /// The lock that it is about.
    #[serde(skip)]
    pub lock: Option<Addr>,
}

impl Finding {
    /// Adds the function to the message, and gives the finding its stack.
    fn blaming(mut self, culprit: Option<&Culprit>) -> Self {
        if let Some(culprit) = culprit.filter(|culprit| culprit.is_named) {
            let how_much = match percent(culprit.amount, culprit.total) {
                90.. => "",
                50.. => "mostly ",
                _ => "most of all ",
            };
            self.message += &format!(", {how_much}in {}", culprit.name);
            self.stack.clone_from(&culprit.stack);
        }
        self
    }
}

/// A snapshot and what is wrong in it. Serialized, it is `report --json`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Diagnosis {
    #[serde(flatten)]
    pub snapshot: Snapshot,
    pub findings: Vec<Finding>,
}

impl Diagnosis {
    /// The rules see every thread, since a deadlock has more than one. Only then are the threads that
    /// `--thread` does not match left out, with the findings that are only about them.
    pub fn of(mut snapshot: Snapshot) -> Self {
        let mut findings = find(&snapshot);
        trigger::mark(&snapshot.triggers, &mut findings);
        if snapshot.threads.iter().any(|thread| !thread.is_selected) {
            snapshot.threads.retain(|thread| thread.is_selected);
            let tids: HashSet<_> = snapshot.threads.iter().map(|thread| thread.tid).collect();
            let pids: HashSet<_> = snapshot.threads.iter().map(|thread| thread.pid).collect();
            findings.retain(|finding| {
                let is_of_process = finding.tids.is_empty() && pids.contains(&finding.pid);
                is_of_process || finding.tids.iter().any(|tid| tids.contains(tid))
            });
        }
        if !snapshot.chosen_tasks.is_empty() {
            findings.retain(|finding| {
                finding.tasks.iter().any(|id| snapshot.chosen_tasks.contains(id))
            });
        }
        snapshot.warnings.extend(keep_costliest(&mut findings));
        Self { snapshot, findings: order::arrange(findings) }
    }
}

fn find(snapshot: &Snapshot) -> Vec<Finding> {
    let cases = Case::all(snapshot);
    let try_rules = |is_due: &dyn Fn(When) -> bool| -> Vec<Finding> {
        let rules = RULES.iter().filter(|rule| is_due(rule.when));
        rules.flat_map(|rule| cases.iter().flat_map(rule.find)).collect()
    };
    let findings = try_rules(&|when| {
        when == When::Always || (when == When::NothingWasLost && snapshot.lost == 0)
    });
    if findings.is_empty() {
        try_rules(&|when| when == When::NothingElseWasFound)
    } else {
        findings
    }
}

/// Returns a warning for each kind of which some are left out.
fn keep_costliest(findings: &mut Vec<Finding>) -> Vec<String> {
    if findings.len() <= MAX_OF_A_KIND {
        return Vec::new();
    }
    findings.sort_by_key(|finding| (!finding.is_trigger, Reverse(finding.cost_ns)));
    let mut counts = BTreeMap::<_, usize>::new();
    findings.retain(|finding| {
        let count = counts.entry((finding.pid, finding.kind)).or_default();
        *count += 1;
        *count <= MAX_OF_A_KIND
    });
    let too_many = counts.into_iter().filter(|&(_, count)| count > MAX_OF_A_KIND);
    let warning = |((pid, kind), count)| {
        format!(
            "process {pid} has at least {count} findings of the kind {kind}, of which {MAX_OF_A_KIND} are listed"
        )
    };
    too_many.map(warning).collect()
}

fn total(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}

fn percent(part: u64, whole: u64) -> u64 {
    (u128::from(part) * 100).checked_div(whole.into()).unwrap_or(0) as u64
}
