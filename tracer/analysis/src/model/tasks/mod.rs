//! Async tasks: which one each thread is in, what the census says of them, and what each has done.

mod cycles;
mod describe;
mod executor;
mod polls;
mod stalls;
mod tokio_frames;

use std::rc::Rc;

pub use executor::Executor;
use polls::OpenPoll;
use slotmap::SecondaryMap;
pub use stalls::BlockedCall;
use stalls::{LongPoll, Sleep};
use tracer_record::{Nanos, Runtime, Sample, SampleKind, Session, TaskId};

use super::backtrace::Backtrace;
use super::part::Part;
use super::sched::Away;
use super::snapshot::ProcessSnapshot;
use super::thread::{Process, ProcessKey, Thread, ThreadKey};
use super::wants::Wants;

const SECOND: Nanos = 1_000_000_000;

pub struct Tasks {
    /// Only for the processes that have a runtime.
    executors: SecondaryMap<ProcessKey, Executor>,
    workers: SecondaryMap<ThreadKey, Worker>,
    settings: Settings,
    /// Those of `--task`.
    chosen: Vec<TaskId>,
}

/// What the trace can show, and what is wanted of it.
#[derive(Clone, Copy, Default)]
struct Settings {
    /// Of the timer, if that has samples.
    period: Option<Nanos>,
    has_samples: bool,
    sees_sleeps: bool,
    sees_polls: bool,
    is_attached: bool,
    awaits_names: bool,
    max_listed: usize,
}

/// A thread, as far as it runs tasks.
#[derive(Default)]
struct Worker {
    /// Other tasks rely on it not to block.
    is_async: bool,
    has_run_async: bool,
    sleep: Option<Sleep>,
    long_poll: Option<LongPoll>,
    /// Under `--polls`, the innermost last.
    polls: Vec<OpenPoll>,
}

impl Tasks {
    pub fn new(wants: &Wants) -> Self {
        let settings = Settings {
            awaits_names: wants.transitions || wants.samples,
            max_listed: wants.listed_tasks,
            ..Settings::default()
        };
        let chosen = wants.threads.tasks().to_vec();
        Self { executors: SecondaryMap::new(), workers: SecondaryMap::new(), settings, chosen }
    }

    pub fn begin(&mut self, session: &Session) {
        let period = SECOND.checked_div(session.sample_rate.into());
        self.settings = Settings {
            period: period.filter(|_| session.sees_cpu_samples),
            has_samples: period.is_some(),
            sees_sleeps: session.sees_switches,
            sees_polls: session.sees_polls,
            is_attached: !session.attached.is_empty(),
            ..self.settings
        };
    }

    pub fn add_runtime(&mut self, process: &Process, runtime: &Runtime) {
        self.executors.insert(process.key, Executor::new(runtime.clone(), self.settings));
    }

    pub fn executor(&self, process: &Process) -> Option<&Executor> {
        self.executors.get(process.key)
    }

    pub fn executor_mut(&mut self, process: &Process) -> Option<&mut Executor> {
        self.executors.get_mut(process.key)
    }

    /// Ids start again in the new image.
    pub fn exec(&mut self, thread: &Thread) {
        self.executors.remove(thread.process.key);
        self.doubt(thread);
    }

    /// With an `id` of zero, the thread is in no task.
    pub fn enter(&mut self, ts: Nanos, thread: &Thread, id: TaskId, is_async: bool) {
        let executor = self.executors.get_mut(thread.process.key).filter(|_| id != 0);
        let task =
            executor.and_then(|executor| executor.see(ts, id)).map(|entry| entry.task.clone());
        let worker = &mut self.workers[thread.key];
        worker.is_async = is_async && task.is_some();
        if worker.is_async && !worker.has_run_async {
            worker.has_run_async = true;
            self.executors[thread.process.key].busy_workers += 1;
        }
        thread.set_task(task, self.chosen.is_empty() || self.chosen.contains(&id));
    }

    pub fn is_async(&self, thread: &Thread) -> bool {
        self.workers[thread.key].is_async
    }

    /// Records are missing, so its task may have changed unseen.
    pub fn doubt(&mut self, thread: &Thread) {
        let worker = &mut self.workers[thread.key];
        *worker = Worker { has_run_async: worker.has_run_async, ..Worker::default() };
        thread.set_task(None, self.chosen.is_empty());
    }

    /// The thread must be in a task.
    pub fn call_entered(&mut self, thread: &Thread, away: Away) {
        self.workers[thread.key].sleep = Some(Sleep::new(away));
    }

    pub fn sample(&mut self, ts: Nanos, thread: &Thread, stack: &Rc<Backtrace>, sample: Sample) {
        let worker = &mut self.workers[thread.key];
        match sample.kind {
            SampleKind::User | SampleKind::Kernel => {
                let time = self.settings.period.unwrap_or(0).saturating_mul(sample.weight.into());
                let executor = self.executors.get_mut(thread.process.key);
                if let Some(entry) =
                    executor.zip(thread.task_id()).and_then(|(it, id)| it.see(ts, id))
                {
                    entry.totals.cpu = entry.totals.cpu.saturating_add(time);
                }
                if let Some(poll) = &mut worker.long_poll {
                    poll.sample(thread.task_id(), stack, time);
                }
            }
            SampleKind::Call | SampleKind::Asleep => {
                if let Some(sleep) = &mut worker.sleep {
                    sleep.sample(stack, sample.weight);
                }
            }
            SampleKind::Interrupt | SampleKind::OffCpu | SampleKind::Touch(_) => {}
        }
    }

    pub fn tick(&mut self, ts: Nanos) {
        for executor in self.executors.values_mut() {
            executor.forget_ended_tasks(ts);
        }
    }
}

impl Part for Tasks {
    fn thread_began(&mut self, thread: &Rc<Thread>, _: Nanos) {
        self.workers.insert(thread.key, Worker::default());
        thread.set_task(None, self.chosen.is_empty());
    }

    fn thread_gone(&mut self, thread: &Thread) {
        self.workers.remove(thread.key);
    }

    fn process_gone(&mut self, process: &Process) {
        self.executors.remove(process.key);
    }

    fn restart_totals(&mut self, _: Nanos) {
        self.executors.values_mut().for_each(Executor::restart_totals);
    }

    fn describe_process(&self, process: &Process, now: Nanos, out: &mut ProcessSnapshot) {
        if let Some(executor) = self.executors.get(process.key) {
            out.asynchronous.append(executor.describe(process.pid, now, &self.chosen));
        }
    }
}
