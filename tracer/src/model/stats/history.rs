//! What is kept of threads and processes that have ended.

use std::collections::VecDeque;

use crate::model::snapshot::{Groups, ProcessSnapshot, ThreadSnapshot};
use crate::model::state::{Process, Task, World};
use crate::record::Nanos;

/// A build runs thousands of small processes. Past this many, the smallest is forgotten.
const MAX_PROCESSES: usize = 256;

#[derive(Default)]
pub struct History {
    pub threads: VecDeque<ThreadSnapshot>,
    /// The threads for which there was no room.
    pub unlisted: Groups,
    pub processes: Vec<ProcessSnapshot>,
    pub unlisted_processes: u64,
}

impl World {
    pub fn keep_thread(&mut self, task: &Task) {
        if task.stats.left_by_itself && !task.stats.was_found {
            let stats = &mut task.process.borrow_mut().stats;
            stats
                .lifetimes
                .add(task.stats.ended.unwrap_or(self.now).saturating_sub(task.stats.began));
        }
        let thread = ThreadSnapshot::of(task, self);
        let History { threads, unlisted, .. } = &mut self.history;
        threads.push_back(thread);
        if threads.len() > self.wants.ended_threads {
            threads.pop_front().inspect(|oldest| unlisted.add_for_good(oldest));
        }
    }

    pub fn keep_process(&mut self, process: &Process, ts: Nanos) {
        let snapshot = ProcessSnapshot::of(process, self, ts);
        let History { processes, unlisted_processes, .. } = &mut self.history;
        processes.push(snapshot);
        if processes.len() > MAX_PROCESSES {
            let smallest =
                processes.iter().enumerate().min_by_key(|(_, process)| process.memory.peak_bytes);
            processes.remove(smallest.map_or(0, |(index, _)| index));
            *unlisted_processes += 1;
        }
    }
}
