//! Which code starts threads, wakes them and signals them, and whether those that it starts end.

use std::rc::Rc;

use slotmap::SecondaryMap;
use tracer_record::Nanos;

use super::backtrace::Backtrace;
use super::blame::Blame;
use super::part::Part;
use super::snapshot::{OriginsSnapshot, ProcessSnapshot};
use super::stock::{Charge, Stock};
use super::thread::{Process, ProcessKey, Thread, ThreadKey};

#[derive(Default)]
pub struct Origins {
    processes: SecondaryMap<ProcessKey, ProcessOrigins>,
    /// Of the live threads whose spawn was sampled.
    charges: SecondaryMap<ThreadKey, Charge>,
}

#[derive(Default)]
struct ProcessOrigins {
    threads: Stock,
    spawns: Blame,
    wakes: Blame,
    broadcasts: Blame,
    signals: Blame,
}

/// What a sampled call has done to other threads.
pub enum Deed<'a> {
    Spawn(&'a Thread),
    Wake,
    /// It has woken several at once.
    Broadcast,
    Signal,
}

impl Origins {
    pub fn sampled(
        &mut self,
        ts: Nanos,
        process: &Process,
        deed: Deed<'_>,
        stack: &Rc<Backtrace>,
        weight: u64,
    ) {
        let own = &mut self.processes[process.key];
        match deed {
            Deed::Spawn(child) => {
                own.spawns.add(stack, weight);
                if !child.has_ended()
                    && let Some(charge) = own.threads.bill(stack, weight)
                {
                    own.threads.take(ts, charge);
                    self.charges.insert(child.key, charge);
                }
            }
            Deed::Broadcast => own.broadcasts.add(stack, weight),
            // An idle worker that wakes the next says nothing of who has brought the work.
            Deed::Wake if !stack.has_own_code() => {}
            Deed::Wake => own.wakes.add(stack, weight),
            Deed::Signal => own.signals.add(stack, weight),
        }
    }

    pub fn thread_ended(&mut self, ts: Nanos, thread: &Thread) {
        let threads = &mut self.processes[thread.process.key].threads;
        threads.level.set(ts, threads.level.level().saturating_sub(1));
        if let Some(charge) = self.charges.remove(thread.key) {
            threads.give_back(ts, charge);
        }
    }

    /// A thread that was there before we looked is no gain.
    pub fn thread_found(&mut self, ts: Nanos, thread: &Thread) {
        let threads = &mut self.processes[thread.process.key].threads;
        threads.restart(ts, threads.level.level());
    }
}

impl Part for Origins {
    fn process_began(&mut self, process: &Process, _: Nanos) {
        self.processes.insert(process.key, ProcessOrigins::default());
    }

    fn thread_began(&mut self, thread: &Rc<Thread>, ts: Nanos) {
        let level = &mut self.processes[thread.process.key].threads.level;
        level.set(ts, level.level() + 1);
    }

    fn process_gone(&mut self, process: &Process) {
        self.processes.remove(process.key);
    }

    fn restart_totals(&mut self, since: Nanos) {
        self.charges.clear();
        for own in self.processes.values_mut() {
            let threads = own.threads.level.level();
            *own = ProcessOrigins::default();
            own.threads.restart(since, threads);
        }
    }

    fn describe_process(&self, process: &Process, now: Nanos, out: &mut ProcessSnapshot) {
        let own = &self.processes[process.key];
        out.conduct.threads = own.threads.describe(now);
        out.conduct.origins = OriginsSnapshot {
            spawns: own.spawns.first(),
            wakes: own.wakes.first(),
            broadcasts: own.broadcasts.first(),
            signals: own.signals.first(),
        };
    }
}
