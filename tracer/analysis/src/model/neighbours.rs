//! The CPU time that untraced tasks have taken from each process.
//!
//! We hear of a switch only if a traced thread has a part in it. So when one gets a CPU that no
//! traced thread has had for a while, and has been waiting for it, some other task was there.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;
use tracer_record::{Name, Nanos};

use super::part::Part;
use super::snapshot::ProcessSnapshot;
use super::thread::{Process, ProcessKey, Thread, ThreadKey};

/// An idle CPU takes a moment to wake, above all in a virtual machine.
const SHORTEST: Nanos = 500_000;
const MAX_NAMES: usize = 64;

#[derive(Default)]
pub struct Neighbours {
    /// When a traced thread last left each CPU, and the untraced task that preempted it.
    vacated: FxHashMap<u16, (Nanos, Option<Name>)>,
    /// Each thread's time in run queues, as of its last switch in.
    queued: SecondaryMap<ThreadKey, Nanos>,
    /// By the name of the task, where that is known.
    taken: SecondaryMap<ProcessKey, FxHashMap<Option<Name>, Nanos>>,
}

impl Neighbours {
    #[inline]
    pub fn left_cpu(&mut self, ts: Nanos, cpu: u16, taker: Option<Name>) {
        self.vacated.insert(cpu, (ts, taker));
    }

    /// `queued` is the thread's time in run queues so far.
    #[inline]
    pub fn got_cpu(&mut self, ts: Nanos, thread: &Thread, cpu: u16, queued: Nanos) {
        let waited = queued.saturating_sub(std::mem::replace(&mut self.queued[thread.key], queued));
        if waited < SHORTEST {
            return;
        }
        let (vacated, taker) = self.vacated.get(&cpu).copied().unwrap_or_default();
        let time = waited.min(ts.saturating_sub(vacated));
        if time >= SHORTEST {
            let taken = &mut self.taken[thread.process.key];
            let name = taker.filter(|_| taken.len() < MAX_NAMES || taken.contains_key(&taker));
            let sum = taken.entry(name).or_default();
            *sum = sum.saturating_add(time);
        }
    }
}

impl Part for Neighbours {
    fn process_began(&mut self, process: &Process, _: Nanos) {
        self.taken.insert(process.key, FxHashMap::default());
    }

    fn thread_began(&mut self, thread: &Rc<Thread>, _: Nanos) {
        self.queued.insert(thread.key, 0);
    }

    fn thread_gone(&mut self, thread: &Thread) {
        self.queued.remove(thread.key);
    }

    fn process_gone(&mut self, process: &Process) {
        self.taken.remove(process.key);
    }

    fn restart_totals(&mut self, _: Nanos) {
        for taken in self.taken.values_mut() {
            taken.clear();
        }
    }

    fn describe_process(&self, process: &Process, _: Nanos, out: &mut ProcessSnapshot) {
        let rows = self.taken[process.key]
            .iter()
            .map(|(name, &time)| (name.map(|name| name.to_string()), time));
        out.conduct.cpu_taken_by = rows.collect();
        out.conduct.cpu_taken_by.sort_by_cached_key(|(name, time)| (Reverse(*time), name.clone()));
    }
}
