//! What is wrong, in plain words. Each [`Rule`] looks at one process of a snapshot, and lives with the
//! [analysis](crate::analyses) that it reads. Here is what they share.
//!
//! A finding on a healthy program costs trust in all the others, so the thresholds are high.

mod allow;
mod answers;
mod case;
mod check;
mod needs;
mod order;
mod rule;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod trigger;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

pub use allow::Allowance;
pub use answers::{Answer, Topic};
use case::Case;
pub use check::Kinds;
pub use needs::{Need, STRIPPED, Unmet};
pub use rule::{Culprits, Impact, Link, Rule, Severity, table};
use serde::Serialize;
use tracer_record::{Nanos, Pid, TaskId, Tid};

pub use crate::analyses::Kind;
use crate::model::snapshot::{Addr, Culprit, FrameSnapshot, SiteName, Snapshot};

/// What nearly every rule uses.
pub(crate) mod prelude {
    pub use tracer_record::Nanos;
    pub use tracer_record::units::{Bytes, Count, Span};

    pub use super::case::Case;
    pub use super::{Culprits, Finding, Impact, Kind, Link, Need, Rule, STRIPPED, Severity, Unmet};
    pub(crate) use super::{percent, total};

    pub const MILLISECOND: Nanos = 1_000_000;
}

/// The most findings of one kind that one process has. A warning tells of the rest.
const MAX_OF_A_KIND: usize = 64;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    /// `--allow` says that it is intended, and so has made it a note.
    #[serde(rename = "allowed", skip_serializing_if = "std::ops::Not::not")]
    pub is_allowed: bool,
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
    /// Whether a deadlock is proven, or only suspected.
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
    pub symptom_of: Option<Kind>,
    /// A daemon has saved this dump because of it.
    #[serde(rename = "trigger", skip_serializing_if = "std::ops::Not::not")]
    pub is_trigger: bool,
    /// The lock that it is about.
    #[serde(skip)]
    pub lock: Option<Addr>,
    /// The place that its message names, which it may know though it has no stack.
    #[serde(skip)]
    pub site: Option<SiteName>,
}

impl Finding {
    pub fn is_fault(&self) -> bool {
        self.severity == Severity::Fault
    }

    /// The innermost function of the code to blame.
    pub fn function(&self) -> Option<&String> {
        self.stack.first()?.identity.as_ref()
    }

    /// Adds the function to the message, and gives the finding its stack.
    pub(crate) fn blaming(mut self, culprit: Option<&Culprit>) -> Self {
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
    pub answers: Vec<Answer>,
}

impl Diagnosis {
    pub fn of(snapshot: Snapshot) -> Self {
        Self::allowing(snapshot, &[])
    }

    /// The rules see every thread, since a deadlock has more than one. Only then are the threads that
    /// `--thread` does not match left out, with the findings that are only about them.
    pub fn allowing(mut snapshot: Snapshot, allowed: &[Allowance]) -> Self {
        let mut findings = find(&snapshot);
        allow::apply(allowed, &mut findings);
        snapshot.unchecked = needs::unchecked(&snapshot);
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
        Self { answers: answers::all(&snapshot), snapshot, findings: order::arrange(findings) }
    }
}

fn find(snapshot: &Snapshot) -> Vec<Finding> {
    let cases = Case::all(snapshot);
    let rules =
        Kind::ALL.iter().map(|kind| kind.rule()).filter(|rule| !rule.would_mislead(snapshot));
    rules.flat_map(|rule| cases.iter().flat_map(rule.find)).collect()
}

/// Returns a warning for each kind of which some are left out.
fn keep_costliest(findings: &mut Vec<Finding>) -> Vec<String> {
    if findings.len() <= MAX_OF_A_KIND {
        return Vec::new();
    }
    findings
        .sort_by_key(|finding| (!finding.is_trigger, finding.severity, Reverse(finding.cost_ns)));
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

pub(crate) fn total(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}

pub(crate) fn percent(part: u64, whole: u64) -> u64 {
    (u128::from(part) * 100).checked_div(whole.into()).unwrap_or(0) as u64
}
