//! Tells a finding that has just appeared from one that is still true.
//!
//! Findings are made from one window of the run at a time. Some take most of a window to show again,
//! so a finding stands until a whole window has passed without it.

use std::collections::{BTreeMap, HashMap};

use tracer_analysis::findings::{Culprits, Finding, Kind};
use tracer_record::{Pid, TaskId, Tid};

#[derive(Default)]
pub struct NewFindings {
    /// The findings that stand, each with whether the present window has had it.
    standing: HashMap<Identity, bool>,
    ever: HashMap<Kind, u64>,
}

/// How many findings of one kind stand now, and how many have ever appeared.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub standing: u64,
    /// How many of those that stand are faults.
    pub faults: u64,
    pub ever: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct Identity {
    pid: Pid,
    kind: Kind,
    is_fault: bool,
    culprit: Culprit,
}

/// What tells a finding from the others of its kind in its process.
#[derive(PartialEq, Eq, Hash)]
enum Culprit {
    Parties(Vec<Tid>, Vec<TaskId>),
    Function(Option<String>),
    Process,
}

impl Identity {
    fn of(finding: &Finding) -> Self {
        let culprit = match finding.kind.rule().one_for_each {
            Culprits::Parties => Culprit::Parties(finding.tids.clone(), finding.tasks.clone()),
            Culprits::Function => Culprit::Function(finding.function().cloned()),
            Culprits::Process => Culprit::Process,
        };
        Self { pid: finding.pid, kind: finding.kind, is_fault: finding.is_fault(), culprit }
    }
}

impl NewFindings {
    /// Notes that a finding holds in this window, and says whether it is new.
    pub fn insert(&mut self, finding: &Finding) -> bool {
        let is_new = self.standing.insert(Identity::of(finding), true).is_none();
        *self.ever.entry(finding.kind).or_default() += u64::from(is_new);
        is_new
    }

    pub fn open_window(&mut self) {
        self.standing.retain(|_, was_found| std::mem::take(was_found));
    }

    /// The counts of every kind, so that the first finding of one shows as a rise from zero.
    pub fn counts(&self) -> BTreeMap<&'static str, Counts> {
        let ever =
            |kind| Counts { ever: self.ever.get(kind).copied().unwrap_or(0), ..Counts::default() };
        let mut counts: BTreeMap<_, _> =
            Kind::ALL.iter().map(|kind| (kind.name(), ever(kind))).collect();
        for identity in self.standing.keys() {
            let counts = counts.entry(identity.kind.name()).or_default();
            counts.standing += 1;
            counts.faults += u64::from(identity.is_fault);
        }
        counts
    }
}
