//! What the analysis of tasks does with each thing that the core announces.

use super::{Executor, SECOND, Settings, Sleep, Tasks, Worker};
use crate::analyses::prelude::*;
use crate::model::FiberSighting;

impl Observer for Tasks {
    fn thread_began(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.workers.insert(thread.key, Worker::default());
        thread.set_task(None, self.chosen.is_empty());
    }

    fn thread_gone(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.workers.remove(thread.key);
    }

    fn process_gone(&mut self, _: &mut Context<'_>, process: &Process) {
        self.executors.remove(process.key);
        self.fibers.0.remove(process.key);
    }

    fn totals_restarted(&mut self, _: &mut Context<'_>) {
        self.executors.values_mut().for_each(Executor::restart_totals);
        self.fibers.0.values_mut().for_each(|fibers| fibers.clear());
    }

    fn trace_began(&mut self, cx: &mut Context<'_>, session: &Session) {
        let (period, wants) = (SECOND.checked_div(session.sample_rate.into()), &cx.core.wants);
        self.chosen = wants.threads.tasks().to_vec();
        self.settings = Settings {
            period: period.filter(|_| session.sees_cpu_samples),
            has_samples: period.is_some(),
            sees_sleeps: session.sees_switches,
            sees_polls: session.sees_polls,
            is_attached: !session.attached.is_empty(),
            awaits_names: wants.transitions || wants.samples,
            max_listed: wants.listed_tasks,
        };
    }

    fn process_began(&mut self, _: &mut Context<'_>, process: &Process, _: Option<&Process>) {
        self.fibers.0.insert(process.key, Default::default());
    }

    /// Ids start again in the new image.
    fn exec_done(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.executors.remove(thread.process.key);
        self.doubt(thread);
    }

    fn thread_in_doubt(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>, switches_too: bool) {
        if switches_too {
            self.doubt(thread);
        }
    }

    fn recorded(&mut self, cx: &mut Context<'_>, &Record { ts, pid, tid, ref fact }: &Record<'_>) {
        let (core, thread) = (cx.core, cx.core.threads.get(tid));
        match (fact, thread) {
            (&Fact::InTask { id, is_async }, Some(thread)) => self.enter(ts, thread, id, is_async),
            (Fact::QuickTurn { turn, .. }, Some(thread)) if turn.task != 0 => {
                self.enter(ts, thread, turn.task, true)
            }
            (&Fact::TaskStep { step, id, .. }, Some(thread)) => {
                let stack = core.stacks.pending().filter(|&(owner, _)| owner == tid);
                self.step(
                    ts,
                    thread,
                    (step, id),
                    stack.and_then(|(_, id)| core.stacks.get(id)),
                    cx.events,
                );
            }
            (&Fact::StillPolling { id, length }, Some(thread)) => {
                self.still_polling(ts, thread, core.sched.off_cpu(thread, ts), id, length);
            }
            _ => {
                let Some(process) = core.processes.get(pid) else { return };
                match (fact, self.executors.get_mut(process.key)) {
                    (Fact::Runtime(runtime), _) => {
                        self.executors
                            .insert(process.key, Executor::new((**runtime).clone(), self.settings));
                    }
                    (Fact::Future(kind), Some(it)) => it.define_future(kind),
                    (&Fact::TaskOf { id, future }, Some(it)) => it.name(ts, id, future),
                    (Fact::TaskFound(found), Some(it)) => {
                        it.found(ts, found, |id| core.stacks.get(id))
                    }
                    (&Fact::TaskGone { id }, Some(it)) => it.gone(id),
                    (&Fact::Census(census), Some(it)) => it.census_ended(ts, pid, census),
                    _ => {}
                }
            }
        }
    }

    #[inline]
    fn call_entered(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, _: &Entry<'_>) {
        if cx.core.wants.statistics && thread.task_id().is_some() {
            self.workers[thread.key].sleep = Some(Sleep::new(cx.core.sched.off_cpu(thread, cx.ts)));
        }
    }

    #[inline]
    fn call_ended(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        _: Option<&OpenCall>,
        _: CallEnd<'_>,
    ) {
        if thread.task_id().is_some() {
            self.count_call(cx, thread, true);
        }
    }

    fn ticked(&mut self, cx: &mut Context<'_>) {
        for thread in cx.core.threads.matching(|thread| thread.task_id().is_some()) {
            self.count_call(cx, &thread, false);
        }
        self.executors.values_mut().for_each(|executor| executor.forget_ended_tasks(cx.ts));
    }

    fn sampled(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        stack: &Rc<Backtrace>,
        sample: Sample,
    ) {
        if thread.task_id().is_some() {
            self.sample(cx.ts, thread, stack, sample);
        }
    }

    fn fiber_seen(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        stack: u64,
        how: FiberSighting,
    ) {
        if cx.core.wants.statistics {
            self.fibers.count(thread, stack, how);
        }
    }

    fn summarize_process(&self, threads: &[Rc<Thread>], out: &mut SummaryWriter<'_>) {
        let Some(executor) = self.executors.get(threads[0].process.key) else { return };
        for (ts, fact) in executor.summarize(|stack| out.id_of(stack)) {
            out.write_at(ts, &threads[0], fact);
        }
        for thread in threads {
            if let Some(id) = thread.task_id() {
                out.write(thread, Fact::InTask { id, is_async: self.workers[thread.key].is_async });
            }
        }
    }
}
