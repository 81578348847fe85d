//! What rules need from a trace, so that "none was found" is not read as "there is none".

use tracer_record::Nanos;

use super::{Kind, Rule};
use crate::analyses::profile::Sampling;
use crate::model::snapshot::Snapshot;

pub const STRIPPED: &str =
    "the binary is stripped; give --debug-dir the folder of one that is not, or of its debug file";
/// A steady rise takes about this long to tell from warm-up.
const MIN_RUN_FOR_LEAKS: Nanos = 1_000_000_000;

/// The needs that several analyses share are here. Any other is declared beside its rule.
pub struct Need {
    pub if_unmet: Unmet,
    /// The reason why a trace lacks it, if it does. It completes "it cannot be checked, since".
    pub why_unmet: fn(&Snapshot) -> Option<&str>,
}

/// What comes of a need that a trace does not meet. In each case the report's `unchecked` says so.
#[derive(Clone, Copy, PartialEq)]
pub enum Unmet {
    /// The rule sees less, or says less, but a check on it still means something.
    Weakens,
    /// The rule would miss the fault, so a check on it fails.
    Hides,
    /// The rule could report a fault that is not there, so it is not run.
    Misleads,
}

impl Need {
    /// A thread whose sleep, name or end was lost would count as busy, unnamed or alive.
    pub const NO_LOSS: Self = Self {
        if_unmet: Unmet::Misleads,
        why_unmet: |run| (run.lost > 0).then_some("events were lost"),
    };
    pub const EVERY_CALL: Self = Self {
        if_unmet: Unmet::Hides,
        why_unmet: |run| match run.visibility.call_boundaries {
            true => (Self::NO_CALL_FILTER.why_unmet)(run),
            false => Some("--light sees few calls"),
        },
    };
    /// Runs of calls, which the bursts of a light trace have too.
    pub const RUNS_OF_CALLS: Self = Self {
        if_unmet: Unmet::Hides,
        why_unmet: |run| (Self::EVERY_CALL.why_unmet)(run).filter(|_| !run.visibility.bursts),
    };
    /// A trace that has no probes on calls makes up for them with surveys and samples. One that has
    /// probes on only some does not.
    pub const NO_CALL_FILTER: Self = Self {
        if_unmet: Unmet::Hides,
        why_unmet: |run| {
            (run.visibility.call_boundaries && !run.visibility.every_call)
                .then_some("-e has left calls out")
        },
    };
    pub const LONG_RUN: Self = Self {
        if_unmet: Unmet::Weakens,
        why_unmet: |run| {
            (run.duration_ns < MIN_RUN_FOR_LEAKS)
                .then_some("leaks take a trace of a second or more")
        },
    };
    pub const USAGE_SAMPLES: Self = Self {
        if_unmet: Unmet::Weakens,
        why_unmet: |run| {
            let has_none = run.processes.iter().all(|it| it.peak_resident_bytes.is_none());
            (has_none && run.duration_ns >= MIN_RUN_FOR_LEAKS)
                .then_some("the trace holds no samples of memory or quotas")
        },
    };
}

impl Rule {
    pub(super) fn would_mislead(&self, run: &Snapshot) -> bool {
        self.needs.iter().any(|it| it.if_unmet == Unmet::Misleads && (it.why_unmet)(run).is_some())
    }

    /// Why a check on this kind cannot be passed with this trace, if it cannot.
    pub fn hidden_because<'a>(&self, run: &'a Snapshot) -> Option<&'a str> {
        let mut needs = self.needs.iter().filter(|need| need.if_unmet != Unmet::Weakens);
        needs.find_map(|need| (need.why_unmet)(run))
    }
}

/// What this trace could not have shown: a line for each reason, with the kinds that it bears on.
pub fn unchecked(run: &Snapshot) -> Vec<String> {
    if run.duration_ns == 0 {
        return vec!["anything that takes time: this stretch of the trace is empty".into()];
    }
    let mut gaps: Vec<(Vec<&str>, &str)> = Vec::new();
    for rule in Kind::ALL.iter().map(|kind| kind.rule()) {
        for why in rule.needs.iter().filter_map(|need| (need.why_unmet)(run)) {
            match gaps.iter_mut().find(|(_, known)| *known == why) {
                Some((kinds, _)) => kinds.push(rule.name),
                None => gaps.push((vec![rule.name], why)),
            }
        }
    }
    let of_every_kind = [
        (!run.visibility.stacks).then_some("the functions to blame: no stacks were sampled"),
        (run.analyses.profile.sampling.as_ref().is_some_and(Sampling::lacks_names))
            .then_some("the functions to blame, and the kinds of locks: the code has no symbols"),
        Some("whatever happens only at other times, or under another load"),
    ];
    let lines = gaps.into_iter().map(|(kinds, why)| format!("{}: {why}", kinds.join(", ")));
    lines.chain(of_every_kind.into_iter().flatten().map(String::from)).collect()
}

#[cfg(test)]
mod tests {
    use crate::findings::testing::*;

    #[test]
    fn what_hides_a_kind_from_a_check_is_also_listed_as_unchecked() {
        for (mut story, expected) in
            [(Story::light(), &["connection-leak"][..]), (Story::new(), &[])]
        {
            let run = Diagnosis::of(story.after(2 * SECOND).snapshot()).snapshot;
            let hidden = Kind::ALL.iter().filter(|kind| kind.rule().hidden_because(&run).is_some());
            assert_eq!(hidden.map(|kind| kind.name()).collect::<Vec<_>>(), expected);
            let line = "connection-leak: --light sees few calls".to_owned();
            assert_eq!(run.unchecked.contains(&line), !expected.is_empty(), "{:?}", run.unchecked);
        }
    }
}
