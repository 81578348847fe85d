//! All that is declared of a kind of finding. The order of a report, its list of what was not checked,
//! `--fail-on`, the daemon and the manual's table all follow from this.

use std::fmt;

use serde::{Serialize, Serializer};

use super::{Case, Finding, Kind, Need};

pub struct Rule {
    /// The kind as users write it.
    pub name: &'static str,
    pub severity: Severity,
    pub impact: Impact,
    pub one_for_each: Culprits,
    /// What a trace must have for the rule's silence to mean anything.
    pub needs: &'static [Need],
    /// The kinds that are its symptoms, wherever the link between the two findings holds.
    pub explains: &'static [(Link, &'static [Kind])],
    /// One sentence for the manual on what the fault is, with the rule's own constants in it.
    pub describe: fn() -> String,
    /// Runs once for each process.
    pub(crate) find: fn(&Case<'_>) -> Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// No author intends it.
    Fault,
    /// It is worth knowing, and accuses nobody.
    Note,
}

/// What a finding does to the program. Costs of different sorts cannot be compared, so findings are
/// ranked by this first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Impact {
    /// Something has stopped for good, which no more of the trace would change.
    Stops,
    /// Something will run out, if this goes on.
    Grows,
    /// It costs time. These findings are ranked by their `cost_ns`.
    Slows,
    None,
}

/// What tells a finding from the others of its kind in its process, from one snapshot to the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Culprits {
    /// Its threads and tasks.
    Parties,
    Function,
    /// Nothing does. The function that it names comes from samples, and may change while the fault stays.
    Process,
}

/// What two findings of one process must share for one to explain the other.
#[derive(Clone, Copy)]
pub enum Link {
    SameProcess,
    SameFunction,
    SameLock,
    SameThread,
}

impl Kind {
    pub fn name(self) -> &'static str {
        self.rule().name
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    pub fn is_deadlock(self) -> bool {
        matches!(self, Self::Deadlock | Self::TaskDeadlock)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fault => "fault",
            Self::Note => "note",
        })
    }
}

/// The manual's table of findings, in Markdown.
pub fn table() -> String {
    let mut rules: Vec<_> = Kind::ALL.iter().map(|kind| kind.rule()).collect();
    rules.sort_by_key(|rule| (rule.severity, rule.impact));
    let row = |it: &Rule| format!("| `{}` | {} | {} |\n", it.name, it.severity, (it.describe)());
    let rows: String = rules.into_iter().map(row).collect();
    format!("| `kind` | `severity` | When |\n|---|---|---|\n{rows}")
}
