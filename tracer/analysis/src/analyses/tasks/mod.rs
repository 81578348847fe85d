//! Async tasks: which one each thread is in, what the census says of them, and what each has done.

pub mod blocking_in_async;
mod cycles;
mod describe;
mod executor;
mod fibers;
mod hooks;
pub mod long_poll;
mod output;
mod polls;
mod stall_findings;
mod stalls;
pub mod task_deadlock;
pub mod task_leak;
#[cfg(test)]
mod tests;
mod tokio_frames;

use executor::Executor;
use fibers::Fibers;
pub use output::*;
use polls::OpenPoll;
use stalls::{LongPoll, Sleep};
use tracer_record::TaskId;

use crate::analyses::prelude::*;
use crate::findings::{Need, Unmet};

const VISIBLE_TASKS: Need = Need {
    if_unmet: Unmet::Hides,
    why_unmet: |run| run.analyses.tasks.runtimes.iter().find_map(|it| it.hidden_because.as_deref()),
};

const CENSUS: Need = Need {
    if_unmet: Unmet::Hides,
    why_unmet: |run| {
        let mut runtimes = run.analyses.tasks.runtimes.iter();
        runtimes.find_map(|it| it.hidden_because.as_deref().or(it.no_census_because.as_deref()))
    },
};

const SECOND: Nanos = 1_000_000_000;

#[derive(Default)]
pub struct Tasks {
    fibers: Fibers,
    /// Only for the processes that have a runtime.
    executors: SecondaryMap<ProcessKey, Executor>,
    workers: SecondaryMap<ThreadKey, Worker>,
    settings: Settings,
    /// The tasks that `--task` names.
    chosen: Vec<TaskId>,
}

/// What the trace can show, and what is wanted of it.
#[derive(Clone, Copy, Default)]
struct Settings {
    /// The time between the timer's samples, if there are any.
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
    /// The polls that `--polls` has seen begin and not end, the innermost last.
    polls: Vec<OpenPoll>,
}

impl Tasks {
    /// With an `id` of zero, the thread is in no task.
    fn enter(&mut self, ts: Nanos, thread: &Thread, id: TaskId, is_async: bool) {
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

    /// Records are missing, so its task may have changed unseen.
    fn doubt(&mut self, thread: &Thread) {
        let worker = &mut self.workers[thread.key];
        *worker = Worker { has_run_async: worker.has_run_async, ..Worker::default() };
        thread.set_task(None, self.chosen.is_empty());
    }

    fn sample(&mut self, ts: Nanos, thread: &Thread, stack: &Rc<Backtrace>, sample: Sample) {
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
}

impl Analysis for Tasks {
    type Process = AsyncSnapshot;
    type Report = AsyncSnapshot;

    fn describe_process(&self, _: &Core, process: &Process, now: Nanos) -> AsyncSnapshot {
        let executor = self.executors.get(process.key);
        let tasks = executor.map(|executor| executor.describe(process.pid, now, &self.chosen));
        AsyncSnapshot { fibers: self.fibers.describe(process), ..tasks.unwrap_or_default() }
    }

    /// The lists may be long, so they are moved out of their processes.
    fn report(
        &self,
        core: &Core,
        _: Nanos,
        processes: Vec<&mut AsyncSnapshot>,
        warnings: &mut Vec<String>,
    ) -> AsyncSnapshot {
        let mut all = AsyncSnapshot::default();
        processes.into_iter().for_each(|process| all.append(std::mem::take(process)));
        if !core.visibility.call_boundaries || core.calls.has_folded {
            all.forget_calls();
        }
        if self.executors.values().any(|executor| executor.stalls.is_full()) {
            warnings.push(format!(
                "tasks have stalled at {} places in one process, and stalls at any other are not counted",
                stalls::MAX_PLACES
            ));
        }
        for runtime in &all.runtimes {
            let hidden =
                runtime.hidden_because.iter().map(|why| format!("tasks are not visible: {why}"));
            let uncounted = runtime.no_census_because.iter();
            let uncounted = uncounted.map(|why| format!("there is no census of tasks: {why}"));
            for warning in hidden.chain(uncounted) {
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        all
    }
}
