//! Running totals, from which snapshots are made. Each is bounded, whatever the length of the trace.

mod histogram;
mod history;
mod locks;
mod pauses;
mod process;
mod tally;
mod thread;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

pub use histogram::Histogram;
pub use history::History;
pub use locks::{LockStats, Locks};
pub use process::ProcessStats;
pub use tally::Tally;
pub use thread::ThreadStats;

use super::memory::Region;
use super::state::{Task, World};
use super::{FaultKind, Role};
use crate::record::{Nanos, Pid, Sysno};

/// A program can make up any number, so calls with no name share this many rows.
const MAX_CALL_ROWS: usize = 2048;
const MAX_FAULTING_PROCESSES: usize = 4096;

#[derive(Default)]
pub struct TraceStats {
    pub events: u64,
    pub calls: FxHashMap<Sysno, CallStats>,
    pub locks: Locks,
    pub waits: Waits,
    /// From the entry of a clone to its exit, and to the child's first moment on a CPU.
    pub spawn_call: Histogram,
    pub spawn_latency: Histogram,
    pub faults: BTreeMap<Option<Pid>, FaultStats>,
}

/// Kept for each thread, and for the whole trace.
#[derive(Default)]
pub struct Waits {
    pub run_queue: Histogram,
    pub time_slice: Histogram,
    pub mutex: Histogram,
    pub condvar: Histogram,
}

#[derive(Clone, Copy, Default)]
pub struct CallStats {
    pub calls: u64,
    pub errors: u64,
    pub time: Nanos,
}

#[derive(Default)]
pub struct FaultStats {
    pub seen: BTreeMap<(Option<Role>, Option<FaultKind>), u64>,
    pub kernel_minor: Option<u64>,
    pub kernel_major: Option<u64>,
}

impl TraceStats {
    #[inline]
    fn count_call(&mut self, nr: Sysno, duration: Nanos, failed: bool) {
        let nr = if self.calls.len() < MAX_CALL_ROWS || self.calls.contains_key(&nr) {
            nr
        } else {
            Sysno::Native(u32::MAX)
        };
        let row = self.calls.entry(nr).or_default();
        *row = CallStats {
            calls: row.calls + 1,
            errors: row.errors + u64::from(failed),
            time: row.time.saturating_add(duration),
        };
    }

    /// Processes past the limit are counted together.
    fn faults_of(&mut self, pid: Pid) -> &mut FaultStats {
        let has_room =
            self.faults.len() < MAX_FAULTING_PROCESSES || self.faults.contains_key(&Some(pid));
        self.faults.entry(has_room.then_some(pid)).or_default()
    }

    pub fn count_fault(&mut self, pid: Pid, role: Option<Role>, kind: Option<FaultKind>) {
        *self.faults_of(pid).seen.entry((role, kind)).or_default() += 1;
    }

    pub fn add_kernel_faults(&mut self, pid: Pid, minor: u64, major: u64) {
        let FaultStats { kernel_minor, kernel_major, .. } = self.faults_of(pid);
        for (sum, more) in [(kernel_minor, minor), (kernel_major, major)] {
            *sum = Some(sum.unwrap_or(0).saturating_add(more));
        }
    }
}

impl World {
    pub fn begin_counting(&mut self) {
        (self.stats, self.history, self.lost) = Default::default();
        for process in self.processes.values() {
            let mut process = process.borrow_mut();
            let (demand, peak_threads) = (process.stats.demand, process.live);
            process.stats =
                ProcessStats { demand, peak_threads, ..ProcessStats::new(self.wants.since) };
        }
    }
}

impl Task {
    pub fn count_footprint(&self, region: Option<&Region>) {
        if let Some(region) = region {
            self.process
                .borrow_mut()
                .stats
                .footprints
                .add(region, &self.image.borrow().memory.space);
        }
    }

    pub fn begin_counting(&mut self, since: Nanos) {
        self.sched.since = since;
        let (ended, left_by_itself) = (self.stats.ended, self.stats.left_by_itself);
        self.stats = ThreadStats::new(since);
        (self.stats.was_found, self.stats.ended) = (true, ended);
        self.stats.left_by_itself = left_by_itself;
    }
}
