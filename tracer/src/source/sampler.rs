//! Adds what only `/proc` can tell: each process's limits, and now and then its resident memory.
//!
//! A sample means something only next to the Records of its own time, so it is held until the
//! stream, which may lag, has caught up with it.

use std::collections::VecDeque;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Clock, procfs};
use crate::record::{Fact, Nanos, Pid, Record, Sink};

/// Reading `smaps` holds the program's `mmap_lock`, so it may take one part in this many of the time.
const REST_FACTOR: u64 = 100;
const SHORTEST_REST: Nanos = 100_000_000;
const MAX_HELD: usize = 256;

pub struct Sampler {
    clock: Clock,
    samples_memory: bool,
    processes: FxHashMap<Pid, Watched>,
    /// In the backend's time.
    held: VecDeque<Record<'static>>,
    next_sample: Nanos,
}

#[derive(Default)]
struct Watched {
    limits_known: bool,
    /// Its threads at the last look, and the most that it has been sampled with.
    threads: u32,
    most_sampled: u32,
    /// It has spawned none since two looks agreed. A look walks every thread, so then it is skipped.
    is_settled: bool,
}

impl Watched {
    /// Whether it has stopped growing at a new height, which is worth a sample out of turn.
    fn has_peaked(&mut self, pid: Pid) -> bool {
        if self.is_settled {
            return false;
        }
        let threads = procfs::stat(pid, procfs::THREADS).unwrap_or(0);
        self.is_settled = std::mem::replace(&mut self.threads, threads) == threads;
        self.is_settled && threads > self.most_sampled + self.most_sampled / 8
    }
}

impl Sampler {
    pub fn new(clock: Clock, samples_memory: bool, launched: Option<Pid>) -> Self {
        // A launched command's limits are read before it runs, since it may not run for long.
        let limits = launched
            .and_then(|pid| Some(about(pid, 0, Fact::Limits(Box::new(procfs::limits(pid)?)))));
        Self {
            clock,
            samples_memory,
            processes: FxHashMap::default(),
            held: limits.into_iter().collect(),
            next_sample: 0,
        }
    }

    /// `record` has the backend's time, and `ts` is the same moment in the trace.
    #[inline]
    pub fn observe(&mut self, record: &Record<'_>, ts: Nanos, sink: &mut dyn Sink) -> Result<()> {
        match record.fact {
            Fact::Exec { .. } | Fact::Survey { .. } => {
                _ = self.processes.insert(record.pid, Watched::default())
            }
            Fact::Fork { child_pid, child_tid } if child_pid == child_tid => {
                _ = self.processes.insert(child_pid, Watched::default())
            }
            Fact::Fork { .. } => {
                self.processes.entry(record.pid).and_modify(|watched| watched.is_settled = false);
            }
            Fact::End { .. } | Fact::Released if record.pid == record.tid => {
                _ = self.processes.remove(&record.pid)
            }
            Fact::Tick if self.held.len() < MAX_HELD => self.sample(),
            _ => {}
        }
        while let Some(sample) = self.held.pop_front_if(|sample| sample.ts <= record.ts) {
            sink.record(&Record { ts, ..sample })?;
        }
        Ok(())
    }

    fn sample(&mut self) {
        let began = self.clock.now();
        let is_due = began >= self.next_sample;
        for (&pid, watched) in &mut self.processes {
            let mut hold = |fact| self.held.push_back(about(pid, self.clock.now(), fact));
            if !std::mem::replace(&mut watched.limits_known, true) {
                procfs::limits(pid)
                    .into_iter()
                    .for_each(|limits| hold(Fact::Limits(Box::new(limits))));
            }
            if self.samples_memory && (watched.has_peaked(pid) || is_due) {
                watched.most_sampled = watched.most_sampled.max(watched.threads);
                procfs::resident(pid)
                    .into_iter()
                    .for_each(|sample| hold(Fact::Resident(Box::new(sample))));
            }
        }
        if is_due {
            let ended = self.clock.now();
            self.next_sample = ended + ((ended - began) * REST_FACTOR).max(SHORTEST_REST);
        }
    }
}

fn about(pid: Pid, ts: Nanos, fact: Fact<'static>) -> Record<'static> {
    Record { ts, pid, tid: pid, fact }
}
