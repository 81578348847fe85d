//! Puts faults before notes, and each in order of cost, with a symptom after its cause. What has
//! triggered a dump comes first.

use std::cmp::Reverse;

use super::{Finding, Link};

fn explains(cause: &Finding, symptom: &Finding) -> bool {
    let holds = |link| match link {
        Link::SameProcess => true,
        Link::SameLock => cause.lock.is_some() && cause.lock == symptom.lock,
        Link::SameThread => cause.tids.iter().any(|tid| symptom.tids.contains(tid)),
        Link::SameFunction => cause.function().is_some() && cause.function() == symptom.function(),
    };
    let mut links = cause.kind.rule().explains.iter();
    // A fault is never tucked away under a note, such as one that `--allow` has made.
    cause.pid == symptom.pid
        && cause.severity <= symptom.severity
        && links.any(|&(link, symptoms)| symptoms.contains(&symptom.kind) && holds(link))
}

pub fn arrange(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|it| {
        (!it.is_trigger, it.severity, it.kind.rule().impact, Reverse(it.cost_ns))
    });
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
    use crate::findings::Kind;

    #[test]
    fn no_kind_explains_itself_however_indirectly() {
        let mut graph = petgraph::graphmap::DiGraphMap::<Kind, ()>::new();
        for &cause in Kind::ALL {
            for &symptom in cause.rule().explains.iter().flat_map(|(_, symptoms)| *symptoms) {
                graph.add_edge(cause, symptom, ());
            }
        }
        assert!(!petgraph::algo::is_cyclic_directed(&graph));
    }
}
