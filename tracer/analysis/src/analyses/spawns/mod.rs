//! Which code starts threads, wakes them and signals them, and whether the threads that it starts end and its
//! children are waited for.

#[cfg(test)]
mod tests;
pub mod thread_churn;
pub mod thread_leak;
pub mod unnamed_threads;
pub mod zombie_leak;

use tracer_syscall::{futex, nr};

use crate::analyses::prelude::*;
use crate::model::blame::Blame;
use crate::model::memory::is_memory_call;
use crate::model::resource_usage::{Charge, ResourceUsage};
use crate::model::snapshot::{Culprit, Leak, Rise};
use crate::model::trend::Trend;

#[derive(Clone, Debug, Default)]
pub struct ProcessSpawns {
    pub threads: Leak,
    /// How many spawns have followed another with no work between the two, as when a pool is filled.
    pub back_to_back: u64,
    /// The functions that most often start a thread, wake one, wake all at once, and send a signal.
    pub spawner: Option<Culprit>,
    pub waker: Option<Culprit>,
    pub broadcaster: Option<Culprit>,
    pub signaller: Option<Culprit>,
    /// How its unreaped children have risen, unless it has waited for most of them since, and who has forked most.
    pub zombies: Option<Rise>,
    pub forker: Option<Culprit>,
}

#[derive(Default)]
pub struct Spawns {
    processes: SecondaryMap<ProcessKey, Totals>,
    /// What each live thread whose spawn was sampled has added to its spawner's account.
    charges: SecondaryMap<ThreadKey, Charge>,
    /// The threads that have done nothing since their latest spawn but prepare for another.
    spawning: SecondaryMap<ThreadKey, ()>,
}

#[derive(Default)]
struct Totals {
    threads: ResourceUsage,
    /// How the threads had risen when the process began to end. It may take long to end thousands of them,
    /// and that is no sign that they would have ended otherwise.
    before_exit: Option<Leak>,
    back_to_back: u64,
    spawns: Blame,
    wakes: Blame,
    broadcasts: Blame,
    signals: Blame,
    forks: Blame,
    zombies: Trend,
    /// The children that it has waited for since its zombies were last counted.
    reaped: u64,
}

impl Spawns {
    /// Puts a call that has done something to another thread down to its function, if it was sampled.
    fn blame(&mut self, ts: Nanos, thread: &Thread, call: &OpenCall, wakes_all: bool) {
        let Some((stack, weight)) = &call.sample else { return };
        let totals = &mut self.processes[thread.process.key];
        match &call.about {
            About::Spawn(spawn) if spawn.is_thread() => {
                totals.spawns.add(stack, *weight);
                if !spawn.child.thread.has_ended()
                    && let Some(charge) = totals.threads.bill(stack, *weight)
                {
                    totals.threads.take(ts, charge);
                    self.charges.insert(spawn.child.thread.key, charge);
                }
            }
            About::Spawn(_) => totals.forks.add(stack, *weight),
            About::Wake(_) if wakes_all => totals.broadcasts.add(stack, *weight),
            // An idle worker that wakes the next says nothing of who has brought the work.
            About::Wake(_) if stack.has_own_code() => totals.wakes.add(stack, *weight),
            _ if matches!(call.nr, nr::TGKILL | nr::TKILL) => totals.signals.add(stack, *weight),
            _ => {}
        }
    }
}

impl Observer for Spawns {
    fn process_began(&mut self, _: &mut Context<'_>, process: &Process, _: Option<&Process>) {
        self.processes.insert(process.key, Totals::default());
    }

    fn process_gone(&mut self, _: &mut Context<'_>, process: &Process) {
        self.processes.remove(process.key);
    }

    fn totals_restarted(&mut self, cx: &mut Context<'_>) {
        self.charges.clear();
        for totals in self.processes.values_mut() {
            let threads = std::mem::take(totals).threads.level.level();
            totals.threads.restart(cx.ts, threads);
        }
    }

    fn thread_began(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {
        let Totals { threads: ResourceUsage { level, .. }, before_exit, .. } =
            &mut self.processes[thread.process.key];
        *before_exit = None;
        level.set(cx.ts, level.level() + 1);
    }

    /// An exec ends the other threads too, and the process goes on.
    fn exec_done(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.processes[thread.process.key].before_exit = None;
    }

    fn thread_spawned(&mut self, _: &mut Context<'_>, parent: &Rc<Thread>) {
        let follows_another = self.spawning.insert(parent.key, ()).is_some();
        self.processes[parent.process.key].back_to_back += u64::from(follows_another);
    }

    /// A thread that was there before we looked is no gain.
    fn thread_found(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {
        let threads = &mut self.processes[thread.process.key].threads;
        threads.restart(cx.ts, threads.level.level());
    }

    fn thread_ended(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {
        self.spawning.remove(thread.key);
        let Totals { threads, before_exit, .. } = &mut self.processes[thread.process.key];
        if !thread.is_exiting() && cx.core.wants.statistics {
            before_exit.get_or_insert_with(|| threads.describe(cx.ts));
        }
        threads.level.set(cx.ts, threads.level.level().saturating_sub(1));
        if let Some(charge) = self.charges.remove(thread.key) {
            threads.give_back(cx.ts, charge);
        }
    }

    #[inline]
    fn call_entered(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>, entry: &Entry<'_>) {
        let is_part_of_a_spawn = |call| {
            matches!(call, nr::CLONE | nr::CLONE3 | nr::RT_SIGPROCMASK | nr::FUTEX)
                || is_memory_call(call)
        };
        if !self.spawning.is_empty() && !is_part_of_a_spawn(entry.nr) {
            self.spawning.remove(thread.key);
        }
    }

    fn recorded(&mut self, cx: &mut Context<'_>, record: &Record<'_>) {
        if let Fact::Zombies { count } = record.fact
            && let Some(process) = cx.core.processes.get(record.pid)
        {
            let totals = &mut self.processes[process.key];
            totals.zombies.set(cx.ts, count);
            totals.reaped = 0;
        }
    }

    fn sampled(
        &mut self,
        _: &mut Context<'_>,
        thread: &Rc<Thread>,
        stack: &Rc<Backtrace>,
        sample: Sample,
    ) {
        if sample.kind == SampleKind::User && stack.running().is_some_and(|frame| frame.is_own()) {
            self.spawning.remove(thread.key);
        }
    }

    #[inline]
    fn call_returned(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: &OpenCall,
        result: i64,
        _: Snippets<'_>,
    ) {
        if result < 0 {
            return;
        }
        if call.nr == nr::WAITID || (call.nr == nr::WAIT4 && result > 0) {
            self.processes[thread.process.key].reaped += 1;
        }
        if !matches!(call.about, About::Wake(_)) || result < 2 {
            return self.blame(cx.ts, thread, call, false);
        }
        // A broadcast is rare, and so seldom sampled. But any sample shows what its thread did while the others waited.
        if let Some(stack) = cx.core.threads.latest_sample(thread) {
            self.processes[thread.process.key].broadcasts.add(stack, 1);
        }
    }

    /// A call is inferred only if it has done something to a thread, so it has not failed.
    #[inline]
    fn call_ended(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: Option<&OpenCall>,
        end: CallEnd<'_>,
    ) {
        if matches!(end, CallEnd::Inferred { .. })
            && let Some(call) = call
        {
            let operation = futex::Operation::of(call.nr, call.args, call.entry.view());
            let wakes_all = matches!(operation, Some(futex::Operation::Wake { all: true, .. }));
            self.blame(cx.ts, thread, call, wakes_all);
        }
    }
}

impl Analysis for Spawns {
    type Process = ProcessSpawns;
    type Report = ();

    fn describe_process(&self, _: &Core, process: &Process, now: Nanos) -> ProcessSpawns {
        let totals = &self.processes[process.key];
        let is_kept = |peak: u64| totals.zombies.level().saturating_sub(totals.reaped) > peak / 2;
        ProcessSpawns {
            threads: totals.before_exit.clone().unwrap_or_else(|| totals.threads.describe(now)),
            back_to_back: totals.back_to_back,
            spawner: totals.spawns.first(),
            waker: totals.wakes.first(),
            broadcaster: totals.broadcasts.first(),
            signaller: totals.signals.first(),
            zombies: totals.zombies.rise(now).filter(|it| is_kept(it.to)),
            forker: totals.forks.first(),
        }
    }
}
