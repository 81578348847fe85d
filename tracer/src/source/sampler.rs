//! Adds what only `/proc` can tell: each process's limits, and now and then its resident memory.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Clock, TICK, procfs};
use crate::record::{Fact, Nanos, Pid, Record, RecordBuf, Sink};

/// Reading `smaps` holds the program's `mmap_lock`, so it may take one part in this many of the time.
const REST_FACTOR: u64 = 20;
const SHORTEST_REST: Nanos = 100_000_000;

pub struct Sampler {
    clock: Clock,
    samples_memory: bool,
    processes: FxHashMap<Pid, Watched>,
    /// A launched command's limits are read before it runs, since it may not run for long.
    first_limits: RecordBuf,
    next_sample: Nanos,
}

#[derive(Default)]
struct Watched {
    limits_known: bool,
}

impl Sampler {
    pub fn new(clock: Clock, samples_memory: bool, launched: Option<Pid>) -> Self {
        let mut first_limits = RecordBuf::default();
        if let Some((pid, limits)) = launched.and_then(|pid| Some((pid, procfs::limits(pid)?))) {
            first_limits.push(&Record {
                ts: 0,
                pid,
                tid: pid,
                fact: Fact::Limits(Box::new(limits)),
            });
        }
        Self {
            clock,
            samples_memory,
            processes: FxHashMap::default(),
            first_limits,
            next_sample: 0,
        }
    }

    /// `record` has the backend's time, and `ts` is the same moment in the trace.
    #[inline]
    pub fn observe(&mut self, record: &Record<'_>, ts: Nanos, sink: &mut dyn Sink) -> Result<()> {
        match record.fact {
            Fact::Exec { .. } | Fact::Survey { .. } => {
                self.processes.insert(record.pid, Watched::default());
                return std::mem::take(&mut self.first_limits).replay(sink);
            }
            Fact::Fork { child_pid, child_tid } if child_pid == child_tid => {
                self.processes.insert(child_pid, Watched::default());
            }
            Fact::End { .. } | Fact::Released if record.pid == record.tid => {
                self.processes.remove(&record.pid);
            }
            // A sample means something only next to the Records of its own time.
            Fact::Tick if self.clock.now().saturating_sub(record.ts) < TICK => {
                return self.sample(ts, sink);
            }
            _ => {}
        }
        Ok(())
    }

    fn sample(&mut self, ts: Nanos, sink: &mut dyn Sink) -> Result<()> {
        let began = self.clock.now();
        let memory_is_due = self.samples_memory && began >= self.next_sample;
        for (&pid, watched) in &mut self.processes {
            let limits = (!watched.limits_known).then(|| procfs::limits(pid)).flatten();
            let resident = memory_is_due.then(|| procfs::resident(pid)).flatten();
            watched.limits_known = true;
            let facts = limits
                .map(Box::new)
                .map(Fact::Limits)
                .into_iter()
                .chain(resident.map(Box::new).map(Fact::Resident));
            for fact in facts {
                sink.record(&Record { ts, pid, tid: pid, fact })?;
            }
        }
        if memory_is_due {
            let ended = self.clock.now();
            self.next_sample = ended + ((ended - began) * REST_FACTOR).max(SHORTEST_REST);
        }
        Ok(())
    }
}
