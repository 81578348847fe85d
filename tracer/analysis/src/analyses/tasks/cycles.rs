//! Tasks that wait for each other, through locks and join handles.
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

impl Executor {
    /// A cycle stays on record when its tasks are cancelled, as they are at the program's end.
    pub(super) fn find_cycles(&mut self, now: Nanos, pid: Pid) {
        let found = wait_graph::cycles(&self.settled_waits());
        let mut describer = Describer::new(pid, now, self.settings);
        for Cycle { members, behind } in found.into_iter().take(MAX_CYCLES) {
            let entries = members.iter().map(|id| &self.tasks[id]);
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

    fn settled_waits(&self) -> wait_graph::Waits<TaskId> {
        let status = |id: &TaskId| Some((*id, self.tasks.get(id)?.status.as_ref()?));
        let is_settled = |(_, status): &(TaskId, &Status)| status.census < self.censuses;
        let settled: Vec<_> = self.dependent.iter().filter_map(status).filter(is_settled).collect();
        let mut holders: FxHashMap<u64, Vec<TaskId>> = FxHashMap::default();
        for (id, status) in &settled {
            for &lock in &status.holds {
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
        let blockers = |wait: &Wait| match wait.target {
            Some(id) if wait.kind == WaitKind::Task => vec![id],
            Some(lock) => holders.get(&lock).cloned().unwrap_or_default(),
            None => Vec::new(),
        };
        settled
            .iter()
            .map(|(id, status)| (*id, status.all_waits().iter().map(blockers).collect()))
            .collect()
    }
}
