//! Puts findings in order of cost, with each symptom after its cause. What has triggered a dump comes first.

use std::cmp::Reverse;

use super::Finding;

/// Costs of different sorts cannot be compared, so the sort comes first. The gravest is the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gravity {
    /// Something has stopped for good.
    Fatal,
    /// It will, if it goes on.
    Grows,
    /// These go by their `cost_ns`.
    Slows,
    /// The program can do nothing about it.
    Machine,
    Note,
}

const KINDS: [(&str, Gravity); 27] = {
    use Gravity::*;
    [
        ("stack-overflow", Fatal),
        ("panic", Fatal),
        ("crash", Fatal),
        ("deadlock", Fatal),
        ("task-deadlock", Fatal),
        ("hang", Fatal),
        ("thread-limit", Grows),
        ("task-leak", Grows),
        ("thread-leak", Grows),
        ("descriptor-leak", Grows),
        ("memory-growth", Grows),
        ("blocking-in-async", Slows),
        ("long-poll", Slows),
        ("long-hold", Slows),
        ("contention", Slows),
        ("oversubscription", Slows),
        ("stop-the-world", Slows),
        ("small-io", Slows),
        ("spinning", Slows),
        ("page-faults", Slows),
        ("thread-churn", Slows),
        ("cpu-throttled", Slows),
        ("on-cpu", Slows),
        ("cpu-starved", Machine),
        ("arena-growth", Note),
        ("periodic-signals", Note),
        ("unnamed-threads", Note),
    ]
};

/// What it takes, beside being in one process, for a finding to explain another.
#[derive(Clone, Copy)]
enum Tie {
    Always,
    SameFunction,
    SameLock,
    SameThread,
}

/// A cause, and its symptoms.
const SYMPTOMS: &[(&str, Tie, &[&str])] = {
    use Tie::*;
    &[
        ("panic", SameThread, &["crash"]),
        ("deadlock", Always, &["task-leak", "thread-leak"]),
        ("deadlock", SameThread, &["blocking-in-async", "long-hold"]),
        ("task-deadlock", Always, &["task-leak"]),
        ("task-leak", Always, &["memory-growth", "descriptor-leak"]),
        (
            "thread-leak",
            Always,
            &[
                "thread-limit",
                "memory-growth",
                "descriptor-leak",
                "arena-growth",
                "unnamed-threads",
            ],
        ),
        ("thread-limit", Always, &["arena-growth", "unnamed-threads"]),
        ("memory-growth", Always, &["arena-growth"]),
        ("memory-growth", SameFunction, &["page-faults", "on-cpu"]),
        ("long-hold", SameLock, &["contention", "blocking-in-async"]),
        ("long-hold", SameFunction, &["blocking-in-async", "long-poll", "on-cpu"]),
        ("contention", SameFunction, &["on-cpu"]),
        ("cpu-throttled", Always, &["oversubscription", "long-poll", "on-cpu"]),
        ("cpu-starved", Always, &["on-cpu"]),
        ("spinning", Always, &["oversubscription"]),
        ("spinning", SameFunction, &["long-poll", "on-cpu"]),
        ("small-io", SameFunction, &["blocking-in-async", "long-poll", "on-cpu"]),
        ("page-faults", SameFunction, &["long-poll", "on-cpu"]),
        ("long-poll", SameFunction, &["on-cpu"]),
        ("oversubscription", Always, &["on-cpu", "arena-growth", "unnamed-threads"]),
        ("stop-the-world", SameFunction, &["on-cpu"]),
        ("thread-churn", Always, &["page-faults", "arena-growth", "unnamed-threads"]),
    ]
};

pub fn kinds() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|(kind, _)| *kind)
}

/// Something has stopped for good, which no more of the trace would change.
pub fn is_fatal(finding: &Finding) -> bool {
    gravity(finding) == Gravity::Fatal
}

fn gravity(finding: &Finding) -> Gravity {
    KINDS
        .iter()
        .find(|(kind, _)| *kind == finding.kind)
        .map_or(Gravity::Note, |(_, gravity)| *gravity)
}

fn explains(cause: &Finding, symptom: &Finding) -> bool {
    let holds = |tie| match tie {
        Tie::Always => true,
        Tie::SameLock => cause.lock.is_some() && cause.lock == symptom.lock,
        Tie::SameThread => cause.tids.iter().any(|tid| symptom.tids.contains(tid)),
        Tie::SameFunction => {
            let site = |finding: &'_ Finding| {
                finding.stack.first().and_then(|frame| frame.function.clone())
            };
            site(cause).is_some() && site(cause) == site(symptom)
        }
    };
    cause.pid == symptom.pid
        && SYMPTOMS.iter().any(|&(kind, tie, symptoms)| {
            kind == cause.kind && symptoms.contains(&symptom.kind) && holds(tie)
        })
}

pub fn arrange(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings
        .sort_by_key(|finding| (!finding.is_trigger, gravity(finding), Reverse(finding.cost_ns)));
    // A trigger is shown in full, and so is the symptom of nothing but another.
    let cause_of = |index: usize| {
        let symptom = &findings[index];
        findings
            .iter()
            .position(|cause| explains(cause, symptom) && cause.is_trigger >= symptom.is_trigger)
    };
    // No kind explains itself, however indirectly, so each chain of causes has an end.
    let root_of = |index| {
        std::iter::successors(Some(index), |&index| cause_of(index)).last().unwrap_or(index)
    };
    let roots: Vec<_> = (0..findings.len()).map(root_of).collect();

    // A cause ranks with the gravest of its symptoms.
    let mut order: Vec<_> = (0..findings.len()).collect();
    order.sort_by_cached_key(|&index| {
        (roots.iter().position(|&root| root == roots[index]), roots[index] != index)
    });
    let place = |index: usize| Finding {
        symptom_of: (roots[index] != index).then(|| findings[roots[index]].kind),
        ..findings[index].clone()
    };
    order.into_iter().map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symptoms_are_of_known_kinds_and_form_no_cycle() {
        let mut graph = petgraph::graphmap::DiGraphMap::<&str, ()>::new();
        for &(cause, _, symptoms) in SYMPTOMS {
            for &symptom in symptoms {
                graph.add_edge(cause, symptom, ());
            }
        }
        assert!(graph.nodes().all(|node| kinds().any(|kind| kind == node)));
        assert!(!petgraph::algo::is_cyclic_directed(&graph));
    }
}
