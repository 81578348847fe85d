//! Finds deadlocks among waiters: threads or tasks, each of which waits for others to act.
//!
//! A waiter may have several waits, any of which would wake it. A wait may have several blockers, all
//! of which must act first. So a waiter is stuck if each of its waits has a blocker that is stuck.
//! We suppose that all are, and strike out those for which that is not so until none is left to strike.
//! Of the rest, those on a cycle are the culprits, and the others are only stuck behind them.

use std::hash::Hash;

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, Reversed, Walker};
use rustc_hash::{FxHashMap, FxHashSet};

/// The blockers of each wait of each waiter.
pub type Waits<Id> = FxHashMap<Id, Vec<Vec<Id>>>;

#[derive(Debug, PartialEq)]
pub struct Cycle<Id> {
    /// The members begin with the lowest, and each is followed by one that it waits for.
    pub members: Vec<Id>,
    /// How many others can never go on because of it.
    pub behind: usize,
}

pub fn cycles<Id: Copy + Ord + Hash>(waits: &Waits<Id>) -> Vec<Cycle<Id>> {
    let stuck = stuck(waits);
    let mut edges: Vec<_> =
        edges(waits).filter(|(from, to)| stuck.contains(from) && stuck.contains(to)).collect();
    edges.sort_unstable();
    let graph: DiGraphMap<Id, ()> = edges.into_iter().collect();
    let cycle = |component: Vec<Id>| {
        let first = *component.iter().min()?;
        if component.len() == 1 && !graph.contains_edge(first, first) {
            return None;
        }
        let component: FxHashSet<_> = component.into_iter().collect();
        let onwards = Dfs::new(&graph, first).iter(&graph);
        let backwards = Dfs::new(&graph, first).iter(Reversed(&graph));
        Some(Cycle {
            members: onwards.filter(|id| component.contains(id)).collect(),
            behind: backwards.count() - component.len(),
        })
    };
    let mut cycles: Vec<_> = kosaraju_scc(&graph).into_iter().filter_map(cycle).collect();
    cycles.sort_by_key(|cycle| cycle.members[0]);
    cycles
}

fn edges<Id: Copy>(waits: &Waits<Id>) -> impl Iterator<Item = (Id, Id)> {
    waits.iter().flat_map(|(&id, own)| own.iter().flatten().map(move |&blocker| (id, blocker)))
}

fn stuck<Id: Copy + Ord + Hash>(waits: &Waits<Id>) -> FxHashSet<Id> {
    let mut dependents: FxHashMap<Id, Vec<Id>> = FxHashMap::default();
    for (waiter, blocker) in edges(waits) {
        dependents.entry(blocker).or_default().push(waiter);
    }
    let mut stuck: FxHashSet<_> = waits.keys().copied().collect();
    let mut unchecked: Vec<_> = waits.keys().copied().collect();
    while let Some(id) = unchecked.pop() {
        let is_blocked =
            |blockers: &Vec<Id>| blockers.iter().any(|blocker| stuck.contains(blocker));
        let is_stuck = !waits[&id].is_empty() && waits[&id].iter().all(is_blocked);
        if !is_stuck && stuck.remove(&id) {
            unchecked.extend(dependents.get(&id).into_iter().flatten());
        }
    }
    stuck
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(waits: &[(u8, &[&[u8]])]) -> Vec<(Vec<u8>, usize)> {
        let waits = waits.iter().map(|(id, own)| (*id, own.iter().map(|it| it.to_vec()).collect()));
        cycles(&waits.collect()).into_iter().map(|cycle| (cycle.members, cycle.behind)).collect()
    }

    #[test]
    fn a_cycle_is_in_order_and_has_no_bystander() {
        let waits: &[(u8, &[&[u8]])] = &[
            (1, &[&[3]]),
            (3, &[&[2]]),
            (2, &[&[1]]),
            (4, &[&[2]]),
            (5, &[&[4]]),
            (6, &[&[6]]),
            (7, &[&[9]]),
        ];
        assert_eq!(of(waits), [(vec![1, 3, 2], 2), (vec![6], 0)]);
    }

    #[test]
    fn one_wait_that_may_end_breaks_a_cycle() {
        assert_eq!(of(&[(1, &[&[2]]), (2, &[&[1], &[]])]), []);
        assert_eq!(of(&[(1, &[&[2]]), (2, &[&[1], &[3]]), (3, &[&[9]])]), []);
    }

    #[test]
    fn one_stuck_blocker_of_several_is_enough() {
        assert_eq!(of(&[(1, &[&[2, 9]]), (2, &[&[1]])]), [(vec![1, 2], 0)]);
    }
}
