//! Tasks that wait for each other, through locks, channels and join handles.
//!
//! A census reads one task after another, so one census is not one moment. But what two in a row have
//! both found was all true at once, between them.

use rustc_hash::FxHashMap;
use tracer_record::{Nanos, Pid, TaskId, WaitKind};

use super::TaskCycle;
use super::describe::Describer;
use super::executor::{Executor, Status, Wait};
use crate::model::wait_graph::{self, Cycle};

const MAX_CYCLES: usize = 256;
/// Tasks that pass messages are often found at the same awaits twice in a row, and yet have gone on.
const MIN_AT_A_CHANNEL: Nanos = 500_000_000;

fn is_for_a_channel(wait: &Wait) -> bool {
    matches!(wait.kind, WaitKind::Channel | WaitKind::Send)
}

impl Executor {
    /// A cycle stays on record when its tasks are cancelled, as they are at the program's end.
    pub(super) fn find_cycles(&mut self, now: Nanos, pid: Pid) {
        let found = wait_graph::cycles(&self.settled_waits(now));
        let mut describer = Describer::new(pid, now, self.settings);
        for Cycle { members, behind } in found.into_iter().take(MAX_CYCLES) {
            let entries = members.iter().map(|id| &self.tasks[id]);
            // Tasks that only listen to each other are idle.
            let waits = entries.clone().flat_map(|entry| &entry.status).flat_map(Status::all_waits);
            if waits.clone().all(|wait| wait.kind == WaitKind::Channel) {
                continue;
            }
            let since =
                entries.clone().filter_map(|entry| Some(entry.status.as_ref()?.since)).max();
            let members: Vec<_> = entries.map(|entry| describer.task(entry)).collect();
            self.cycles.retain(|known| known.members[0].id != members[0].id);
            if self.cycles.len() < MAX_CYCLES {
                self.cycles.push(TaskCycle {
                    pid,
                    since: since.unwrap_or(now),
                    members,
                    behind: behind as u64,
                });
            }
        }
    }

    fn settled_waits(&self, now: Nanos) -> wait_graph::Waits<TaskId> {
        let status = |id: &TaskId| Some((*id, self.tasks.get(id)?.status.as_ref()?));
        let is_settled = |(_, status): &(TaskId, &Status)| {
            let has_channel = status.all_waits().iter().any(is_for_a_channel);
            status.census < self.rounds
                && (!has_channel || now.saturating_sub(status.since) >= MIN_AT_A_CHANNEL)
        };
        let settled: Vec<_> = self.dependent.iter().filter_map(status).filter(is_settled).collect();
        let mut holders: FxHashMap<u64, Vec<TaskId>> = FxHashMap::default();
        for (id, status) in &settled {
            for &lock in status.holds.iter().chain(&status.unpolled) {
                holders.entry(lock).or_default().push(*id);
            }
        }
        if !holders.is_empty() {
            // A reader may be waiting only for a writer ahead of it in the queue, which may yet give up.
            let others = self.tasks.iter().filter(|(id, _)| !self.dependent.contains(id));
            let waits = others.flat_map(|(_, entry)| &entry.status).flat_map(Status::all_waits);
            for lock in
                waits.filter(|wait| wait.kind == WaitKind::RwLock).filter_map(|wait| wait.target)
            {
                holders.remove(&lock);
            }
        }
        let mut sharers: FxHashMap<u64, Vec<TaskId>> = FxHashMap::default();
        if settled.iter().flat_map(|(_, status)| status.all_waits()).any(is_for_a_channel) {
            for (&id, entry) in &self.tasks {
                let shares = entry.status.iter().flat_map(|status| &status.shares);
                shares.for_each(|shared| sharers.entry(shared.target).or_default().push(id));
            }
        }
        // Any other task that has an end of a channel could end a wait on it, so each counts as a wait of its own.
        let blockers = |id: TaskId, wait: &Wait| match wait.target {
            Some(joined) if wait.kind == WaitKind::Task => vec![vec![joined]],
            Some(channel) if is_for_a_channel(wait) => {
                match sharers.get(&channel).map(Vec::as_slice) {
                    Some(all @ [_, _, ..]) => {
                        all.iter().filter(|&&it| it != id).map(|&it| vec![it]).collect()
                    }
                    _ => vec![vec![id]],
                }
            }
            lock => vec![lock.and_then(|lock| holders.get(&lock)).cloned().unwrap_or_default()],
        };
        let waits = |&(id, status): &(TaskId, &Status)| {
            (id, status.all_waits().iter().flat_map(|wait| blockers(id, wait)).collect())
        };
        settled.iter().map(waits).collect()
    }
}
