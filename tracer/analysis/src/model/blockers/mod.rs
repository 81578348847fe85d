//! Says of each blocked thread in a snapshot who stands in its way, and finds the cycles.
//!
//! A join names its thread, and a mutex of glibc's its owner. For Rust's locks there are the
//! [claims](claims) that inspections have made.

mod claims;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use claims::{Claims, Queue};
use rustc_hash::FxHashMap;
use tracer_record::units::Span;
use tracer_record::{Nanos, Pid, Tid};

use super::role::Role;
use super::snapshot::{
    Blocker, HolderRow, Inspected, Party, Relation, Snapshot, ThreadCycle, WaitSnapshot,
};
use super::wait_graph::{self, Cycle, Waits};

/// A trace of this length has inspected every thread that was blocked for all of it.
const ENOUGH_TO_DECIDE: Nanos = 500_000_000;

struct Waiter<'a> {
    /// Among the snapshot's threads.
    index: usize,
    tid: Tid,
    wait: &'a WaitSnapshot,
}

impl<'a> Waiter<'a> {
    fn inspected(&self) -> Option<&'a Inspected> {
        self.wait.inspected.as_deref()
    }
}

pub fn add_blockers(out: &mut Snapshot) {
    let mut processes: BTreeMap<Pid, Vec<Waiter<'_>>> = BTreeMap::new();
    for (index, thread) in out.threads.iter().enumerate().filter(|(_, it)| it.is_present()) {
        if let Some(wait) = &thread.wait {
            processes.entry(thread.pid).or_default().push(Waiter { index, tid: thread.tid, wait });
        }
    }
    let mut blocked = Vec::new();
    for (pid, waiters) in processes {
        let blockers = blockers_of(&waiters);
        let cycles = wait_graph::cycles(&graph(&waiters, &blockers)).into_iter();
        out.cycles.extend(cycles.map(|Cycle { members, behind }| ThreadCycle {
            pid,
            members,
            behind,
        }));
        blocked.extend(waiters.iter().map(|waiter| waiter.index).zip(blockers));
    }

    for (index, blockers) in blocked.into_iter().filter(|(_, blockers)| !blockers.is_empty()) {
        let Some(wait) = &mut out.threads[index].wait else { continue };
        if let [Blocker { party: Party::Thread(tid), relation: Relation::Holder, .. }] =
            blockers[..]
            && wait.waits_for.is_none()
        {
            wait.waits_for = Some(tid);
            wait.on += &format!(", held by thread {tid}");
        }
        wait.blocked_by = blockers;
    }
    add_present_holders(out);
    add_warning(out);
}

/// The blockers of each waiter, in the order of `waiters`.
fn blockers_of(waiters: &[Waiter<'_>]) -> Vec<Vec<Blocker>> {
    let claims = Claims::of(waiters);
    let against: Vec<_> = waiters.iter().map(|waiter| claims.against(waiter)).collect();

    // Any waiting writer keeps new readers out. To name no bystander, we take the first to have come.
    let mut first_writers: FxHashMap<Queue, &Waiter<'_>> = FxHashMap::default();
    for (writer, claims) in
        waiters.iter().zip(&against).filter(|(it, _)| it.wait.is_untimed_futex())
    {
        if let Some(queue) = claims.first().and_then(|claim| claim.readers_queue()) {
            let first = first_writers.entry(queue).or_insert(writer);
            if writer.wait.age_ns > first.wait.age_ns {
                *first = writer;
            }
        }
    }

    let by =
        |tid, relation| vec![Blocker { party: Party::Thread(tid), relation, stack: Vec::new() }];
    let blockers = |(waiter, claims): (&Waiter<'_>, &Vec<claims::Claim<'_>>)| {
        let writer =
            waiter.wait.futex.as_ref().and_then(|wait| first_writers.get(&Queue::of(wait)));
        match (waiter.wait.waits_for, writer) {
            (Some(tid), _) if waiter.wait.role == Some(Role::Join) => by(tid, Relation::Joined),
            (Some(tid), _) => by(tid, Relation::Holder),
            (None, Some(writer)) if claims.is_empty() => by(writer.tid, Relation::Writer),
            (None, _) => claims.iter().map(|claim| claim.blocker()).collect(),
        }
    };
    waiters.iter().zip(&against).map(blockers).collect()
}

fn graph(waiters: &[Waiter<'_>], blockers: &[Vec<Blocker>]) -> Waits<Party> {
    let mut waits = Waits::default();
    for (waiter, blockers) in waiters.iter().zip(blockers) {
        let party = Party::Thread(waiter.tid);
        if waiter.wait.is_settled() && !blockers.is_empty() {
            waits.insert(party, vec![blockers.iter().map(|blocker| blocker.party).collect()]);
        }
        // Any one of its workers could poll a task.
        for hold in waiter.inspected().into_iter().flat_map(|inspected| &inspected.task_holds) {
            waits.entry(Party::Task(hold.task)).or_default().push(vec![party]);
        }
    }
    waits
}

/// A hold is counted when it ends. These have not.
fn add_present_holders(out: &mut Snapshot) {
    let present = || out.threads.iter().filter(|thread| thread.is_present());
    let inspected = present().filter_map(|thread| {
        let wait = thread.wait.as_ref()?;
        Some((thread.tid, (thread, wait, wait.inspected.as_deref()?)))
    });
    let inspected: FxHashMap<_, _> = inspected.collect();
    let mut rows = BTreeMap::new();
    for (waiter, wait) in present().filter_map(|thread| Some((thread, thread.wait.as_ref()?))) {
        for blocker in &wait.blocked_by {
            let (Party::Thread(tid), Relation::Holder | Relation::Reader) =
                (blocker.party, blocker.relation)
            else {
                continue;
            };
            let Some(&(holder, own, inspected)) = inspected.get(&tid) else { continue };
            let row = rows.entry((waiter.pid, wait.addr, tid)).or_insert_with(|| HolderRow {
                tid,
                name: holder.name.clone(),
                task: None,
                ts: own.began_ns,
                tids: vec![tid],
                stack: inspected.stack.clone(),
                doing: inspected.doing.clone(),
                holds: 1,
                longest_ns: 0,
                caused_ns: 0,
                caused_earlier_ns: 0,
                because: None,
                still_held: true,
                is_panicking: false,
                recent: Vec::new(),
            });
            let overlap = wait.age_ns.min(own.age_ns);
            row.longest_ns = row.longest_ns.max(overlap);
            row.caused_ns = row.caused_ns.saturating_add(overlap);
        }
    }

    let mut places = FxHashMap::default();
    if !rows.is_empty() {
        // Where an address has been several locks, the one with most wait time comes last and stays.
        places.extend(
            out.locks
                .iter()
                .enumerate()
                .rev()
                .map(|(index, lock)| ((lock.pid, Some(lock.addr)), index)),
        );
    }
    for ((pid, addr, _), row) in rows {
        if let Some(&index) = places.get(&(pid, addr)) {
            let holders = &mut out.locks[index].holders;
            holders.push(row);
            holders.sort_by_key(|row| Reverse(row.caused_ns));
        }
    }
}

/// Says why the longest wait for a lock has no holder, where that is for want of something.
fn add_warning(out: &mut Snapshot) {
    let is_deadlocked = |pid| out.cycles.iter().any(|cycle| cycle.pid == pid);
    let threads =
        out.threads.iter().filter(|thread| thread.is_present() && !is_deadlocked(thread.pid));
    let waits = threads.filter_map(|thread| Some((thread, thread.wait.as_ref()?)));
    let unexplained = waits.filter(|(_, wait)| {
        wait.may_be_for_a_lock() && wait.is_untimed_futex() && wait.blocked_by.is_empty()
    });
    let Some((thread, wait)) = unexplained.max_by_key(|(_, wait)| wait.age_ns) else { return };
    let what = format!("{} has waited {} on {}", thread.label(), Span(wait.age_ns), wait.on);
    match &wait.inspected {
        Some(inspected) => out.warnings.extend(
            inspected.gap.map(|gap| format!("{what}, whose holder cannot be learnt: {}", gap.explain())),
        ),
        None if out.was_stopped && out.duration_ns < ENOUGH_TO_DECIDE && wait.age_ns > out.duration_ns / 4 => {
            out.warnings.push(format!(
                "{what}, and the trace was too short to tell whether that is a deadlock; trace for at least {}",
                Span(ENOUGH_TO_DECIDE)
            ))
        }
        None => {}
    }
}
