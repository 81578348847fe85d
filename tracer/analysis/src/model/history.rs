//! What is kept of threads and processes that have gone.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::snapshot::{Groups, ProcessSnapshot, ThreadSnapshot};

/// A build runs thousands of small processes. Past this many, the smallest are forgotten.
const MAX_PROCESSES: usize = 4096;
/// Only this many of the largest keep their lists of regions.
const WITH_REGIONS: usize = 256;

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
        if !self.processes.len().is_multiple_of(WITH_REGIONS) {
            return;
        }
        // How the command ended, or that something crashed, matters whatever its size.
        self.processes.sort_by_key(|process| {
            let has_crashed = process.death.as_ref().is_some_and(|death| death.is_fault)
                || !process.analyses.panics.places.is_empty();
            Reverse((process.is_root, has_crashed, process.memory.peak_bytes))
        });
        // Whoever has no room for many threads, as a daemon has not, has none for more processes.
        let most = self.max_threads.min(MAX_PROCESSES);
        self.unlisted_processes += self.processes.len().saturating_sub(most) as u64;
        self.processes.truncate(most);
        for process in self.processes.iter_mut().skip(WITH_REGIONS) {
            process.regions = Vec::new();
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
