//! Why threads that want a CPU have none: a quota, other processes, or too many of their own. The core
//! counts the first and the last. This measures the CPU time that untraced tasks take from each process.
//!
//! We hear of a switch only if a traced thread has a part in it. So when one gets a CPU that no
//! traced thread has had for a while, and has been waiting for it, some other task was there.

pub mod cpu_starved;
pub mod cpu_throttled;
pub mod oversubscription;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tracer_record::Name;

use crate::analyses::prelude::*;
use crate::findings::{Need, Unmet};

const RUN_QUEUE: Need = Need {
    if_unmet: Unmet::Weakens,
    why_unmet: |run| {
        (!run.visibility.run_queue)
            .then_some("ptrace does not see waits for a CPU as they would be")
    },
};

/// An idle CPU takes a moment to wake, above all in a virtual machine.
const MIN_STRETCH: Nanos = 500_000;
const MAX_NAMES: usize = 64;

#[derive(Default)]
pub struct ForeignLoad {
    /// When a traced thread last left each CPU, and the untraced task that preempted it.
    vacated: FxHashMap<u16, (Nanos, Option<Name>)>,
    /// Each thread's time in run queues, as of its last switch in.
    queued: SecondaryMap<ThreadKey, Nanos>,
    /// The time taken from each process, by the name of the task where that is known.
    taken: SecondaryMap<ProcessKey, FxHashMap<Option<Name>, Nanos>>,
}

impl Observer for ForeignLoad {
    #[inline]
    fn cpu_vacated(&mut self, cx: &mut Context<'_>, cpu: u16, taker: Option<Name>) {
        if cx.core.wants.statistics {
            self.vacated.insert(cpu, (cx.ts, taker));
        }
    }

    #[inline]
    fn switched_in(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, cpu: u16) {
        if !cx.core.wants.statistics {
            return;
        }
        let (ts, queued) = (cx.ts, cx.core.sched.off_cpu(thread, cx.ts).queued);
        let waited = queued.saturating_sub(std::mem::replace(&mut self.queued[thread.key], queued));
        if waited < MIN_STRETCH {
            return;
        }
        let (vacated, taker) = self.vacated.get(&cpu).copied().unwrap_or_default();
        let time = waited.min(ts.saturating_sub(vacated));
        if time >= MIN_STRETCH {
            let taken = &mut self.taken[thread.process.key];
            let name = taker.filter(|_| taken.len() < MAX_NAMES || taken.contains_key(&taker));
            let sum = taken.entry(name).or_default();
            *sum = sum.saturating_add(time);
        }
    }

    fn process_began(&mut self, _: &mut Context<'_>, process: &Process, _: Option<&Process>) {
        self.taken.insert(process.key, FxHashMap::default());
    }

    fn thread_began(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.queued.insert(thread.key, 0);
    }

    fn thread_gone(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.queued.remove(thread.key);
    }

    fn process_gone(&mut self, _: &mut Context<'_>, process: &Process) {
        self.taken.remove(process.key);
    }

    fn totals_restarted(&mut self, _: &mut Context<'_>) {
        for taken in self.taken.values_mut() {
            taken.clear();
        }
    }
}

impl Analysis for ForeignLoad {
    /// The untraced tasks that have had a CPU while the process waited for that one. Most time first.
    type Process = Vec<(Option<String>, Nanos)>;
    type Report = ();

    fn describe_process(&self, _: &Core, process: &Process, _: Nanos) -> Self::Process {
        let taken = self.taken[process.key].iter();
        let mut rows: Vec<_> =
            taken.map(|(name, &time)| (name.map(|it| it.to_string()), time)).collect();
        rows.sort_by_cached_key(|(name, time)| (Reverse(*time), name.clone()));
        rows
    }
}
