//! Which tasks could end the waits of others: those that hold a lock, share a channel, or are in a set.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tracer_emulator::Memory;
use tracer_record::{Shared, TaskId, TaskState, WaitKind};

use super::census::{LIKELY_SIZE, TaskTable};
use super::watched::Watched;
use crate::clock::thread_cpu_time;
use crate::runtimes::tokio::{Cell, Suspended, is_arc_around, strong_count};

/// Every task has to be read again, so sharers are not looked for among more than this.
const MAX_TASKS: usize = 4096;
/// Among more than this, a channel says nothing of who will send.
const MAX_SHARERS: usize = 16;
/// A set's entry is the waker of its task's joiner, and points at the set within this many words.
const ENTRY_WORDS: usize = 5;

impl TaskTable {
    /// Asks what idle tasks hold, while some lock or semaphore stays awaited. Says whether there was time for all.
    pub(super) fn find_holders(&mut self, budget: Duration) -> bool {
        let waits = self.tasks.values().flat_map(|known| known.status.all_waits());
        let mut awaited: Vec<_> =
            waits.filter(|it| it.kind.is_for_permits()).filter_map(|it| it.target).collect();
        awaited.sort_unstable();
        awaited.dedup();
        let before = std::mem::replace(&mut self.awaited, awaited);
        if before.iter().all(|lock| self.awaited.binary_search(lock).is_err()) {
            return self.awaited.is_empty();
        }
        let (until, Watched { memory, program, bias, .. }) =
            (thread_cpu_time() + budget, &*self.process);
        for (&id, known) in self
            .tasks
            .iter_mut()
            .filter(|(_, it)| it.status.waits.is_some() && it.status.holds.is_none())
        {
            if thread_cpu_time() > until {
                return false;
            }
            let is_idle = |cell: &Cell| cell.id() == id && cell.state() == Some(TaskState::Idle);
            let read =
                || Cell::read(memory, (program, *bias), known.addr, LIKELY_SIZE).filter(is_idle);
            let holds = match known.status.thread {
                Some(tid) => {
                    let parked = self.block_on.get(&tid).and_then(|it| it.parked.as_ref());
                    parked.map(|parked| self.examiner.holds(memory, Suspended::BlockOn(parked)))
                }
                None => read().and_then(|cell| {
                    let holds = self.examiner.holds(memory, Suspended::Task(&cell));
                    (read()?.core() == cell.core()).then_some(holds)
                }),
            };
            known.has_changed |= holds.as_ref().is_some_and(|it| *it != Default::default());
            known.status.holds = holds.map(Box::new);
        }
        true
    }

    pub(super) fn find_sharers(&mut self) {
        use WaitKind::*;
        if self.tasks.len() > MAX_TASKS || self.tasks.values().all(|known| !known.has_changed) {
            return;
        }
        // By each `Arc` that is awaited: the targets in it, and the tasks that point at it.
        let mut arcs = FxHashMap::<u64, (Vec<u64>, Vec<TaskId>)>::default();
        let mut may_have_sets = false;
        let Watched { memory, program, bias, .. } = &*self.process;
        for (&id, known) in &self.tasks {
            for wait in known
                .status
                .all_waits()
                .filter(|wait| matches!(wait.kind, Channel | Send | AnyTask | Other))
            {
                let Some(target) = wait.target else { continue };
                // A sender's poll goes straight to the channel's semaphore, and not through its `Arc`.
                let of_sender = || {
                    let cell = Cell::read(memory, (program, *bias), known.addr, LIKELY_SIZE)?;
                    cell.pointers().filter(|&it| is_arc_around(memory, it, target)).max()
                };
                let arc = wait.shared.map(|arc| arc.to);
                let Some(arc) = arc.or_else(|| (wait.kind == Send).then(of_sender)?) else {
                    continue;
                };
                let (targets, sharers) = arcs.entry(arc).or_default();
                targets.extend((!targets.contains(&target)).then_some(target));
                sharers.extend((sharers.last() != Some(&id)).then_some(id));
                may_have_sets |= matches!(wait.kind, AnyTask | Other);
            }
        }
        let mut shares = FxHashMap::<TaskId, Vec<Shared>>::default();
        let has_any = !arcs.is_empty();
        for (&id, known) in self.tasks.iter().filter(|_| has_any) {
            let Some(cell) = Cell::read(memory, (program, *bias), known.addr, LIKELY_SIZE) else {
                continue;
            };
            for pointer in cell.pointers() {
                if let Some((_, sharers)) =
                    arcs.get_mut(&pointer).filter(|(_, it)| it.len() <= MAX_SHARERS)
                {
                    sharers.extend((!sharers.contains(&id)).then_some(id));
                }
            }
            let waker = may_have_sets.then(|| memory.words::<2>(cell.join_waker())).flatten();
            let entry =
                waker.into_iter().flatten().filter_map(|word| memory.words::<ENTRY_WORDS>(word));
            if let Some(set) = entry.flatten().find(|word| arcs.contains_key(word)) {
                shares.entry(id).or_default().push(Shared { target: set, is_all_known: false });
            }
        }
        for (arc, (targets, sharers)) in
            arcs.into_iter().filter(|(_, (_, it))| it.len() <= MAX_SHARERS)
        {
            let is_all_known = strong_count(memory, arc) == Some(sharers.len() as u64);
            for id in sharers {
                shares
                    .entry(id)
                    .or_default()
                    .extend(targets.iter().map(|&target| Shared { target, is_all_known }));
            }
        }
        for (id, known) in &mut self.tasks {
            let mut own = shares.remove(id).unwrap_or_default();
            own.sort_unstable_by_key(|shared| shared.target);
            known.has_changed |= *own != *known.status.shares;
            known.status.shares = own.into();
        }
    }
}
