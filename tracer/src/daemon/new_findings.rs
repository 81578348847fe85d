//! Tells a finding that has just appeared from one that is still true.
//!
//! Findings are made from one window of the run at a time. Some take most of a window to show again,
//! so a finding stands until a whole window has passed without it.

use std::collections::{BTreeMap, HashMap};

use tracer_analysis::findings::{self, Finding};
use tracer_record::{Pid, TaskId, Tid};

#[derive(Default)]
pub struct NewFindings {
    /// With whether the present window has had it.
    standing: HashMap<Identity, bool>,
    ever: HashMap<&'static str, u64>,
}

/// Of one kind.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub standing: u64,
    pub ever: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct Identity {
    pid: Pid,
    kind: &'static str,
    culprit: Culprit,
}

/// What tells a finding from the others of its kind in its process.
#[derive(PartialEq, Eq, Hash)]
enum Culprit {
    Parties(Vec<Tid>, Vec<TaskId>),
    Function(Option<String>),
    /// The function that it names comes from samples, and may change while the fault stays.
    Process,
}

impl Identity {
    fn of(finding: &Finding) -> Self {
        let culprit = match finding.kind {
            "deadlock" | "task-deadlock" => {
                Culprit::Parties(finding.tids.clone(), finding.tasks.clone())
            }
            "panic" | "blocking-in-async" | "long-poll" | "long-hold" => {
                Culprit::Function(finding.stack.first().and_then(|frame| frame.function.clone()))
            }
            _ => Culprit::Process,
        };
        Self { pid: finding.pid, kind: finding.kind, culprit }
    }
}

impl NewFindings {
    /// Notes that it holds in this window, and says whether it is new.
    pub fn insert(&mut self, finding: &Finding) -> bool {
        let is_new = self.standing.insert(Identity::of(finding), true).is_none();
        *self.ever.entry(finding.kind).or_default() += u64::from(is_new);
        is_new
    }

    pub fn open_window(&mut self) {
        self.standing.retain(|_, was_found| std::mem::take(was_found));
    }

    /// It has every kind, so that the first finding of one shows as a rise from zero.
    pub fn counts(&self) -> BTreeMap<&'static str, Counts> {
        let ever = |kind| Counts { standing: 0, ever: self.ever.get(kind).copied().unwrap_or(0) };
        let mut counts: BTreeMap<_, _> = findings::kinds().map(|kind| (kind, ever(kind))).collect();
        for identity in self.standing.keys() {
            counts.entry(identity.kind).or_default().standing += 1;
        }
        counts
    }
}
