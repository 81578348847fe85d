//! What is kept of threads and processes that have gone.

use std::collections::VecDeque;

use super::snapshot::{Groups, ProcessSnapshot, ThreadSnapshot};

/// A build runs thousands of small processes. Past this many, the smallest is forgotten.
const MAX_PROCESSES: usize = 256;

#[derive(Default)]
pub struct History {
    max_threads: usize,
    threads: VecDeque<ThreadSnapshot>,
    /// The threads for which there was no room.
    unlisted_threads: Groups,
    processes: Vec<ProcessSnapshot>,
    unlisted_processes: u64,
}

impl History {
    pub fn new(max_threads: usize) -> Self {
        Self { max_threads, ..Self::default() }
    }

    pub fn keep_thread(&mut self, thread: ThreadSnapshot) {
        self.threads.push_back(thread);
        if self.threads.len() > self.max_threads
            && let Some(oldest) = self.threads.pop_front()
            && oldest.is_selected
        {
            self.unlisted_threads.add_for_good(&oldest);
        }
    }

    pub fn keep_process(&mut self, process: ProcessSnapshot) {
        self.processes.push(process);
        if self.processes.len() > MAX_PROCESSES {
            // How the command ended, or that something crashed, matters whatever its size.
            let worth = |process: &ProcessSnapshot| {
                let has_crashed = process.death.as_ref().is_some_and(|death| death.is_fault);
                (process.is_root, has_crashed, process.memory.peak_bytes)
            };
            let least =
                (0..self.processes.len()).min_by_key(|&index| worth(&self.processes[index]));
            self.processes.remove(least.unwrap_or(0));
            self.unlisted_processes += 1;
        }
    }

    pub fn threads(&self) -> impl Iterator<Item = &ThreadSnapshot> {
        self.threads.iter()
    }

    pub fn unlisted_threads(&self) -> &Groups {
        &self.unlisted_threads
    }

    pub fn processes(&self) -> &[ProcessSnapshot] {
        &self.processes
    }

    pub fn unlisted_processes(&self) -> u64 {
        self.unlisted_processes
    }
}
