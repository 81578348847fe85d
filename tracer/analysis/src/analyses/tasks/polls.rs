//! `--polls`: pairs each wake with its poll, and each poll with its end.

use std::rc::Rc;

use tracer_record::{Nanos, TaskId, TaskStep};

use super::Tasks;
use crate::model::about::About;
use crate::model::backtrace::Backtrace;
use crate::model::event::What;
use crate::model::events::Events;
use crate::model::task::Task;
use crate::model::thread::Thread;

/// A poll within a poll is rare. Far more of them means that their ends are missing.
const DEEPEST: usize = 8;

pub struct OpenPoll {
    task: Rc<Task>,
    began: Nanos,
}

impl Tasks {
    pub fn step(
        &mut self,
        ts: Nanos,
        thread: &Rc<Thread>,
        (step, id): (TaskStep, TaskId),
        stack: Option<Rc<Backtrace>>,
        events: &mut Events,
    ) {
        let Some((task, took)) = self.count_step(ts, thread, (step, id), stack.as_ref()) else {
            return;
        };
        if step == TaskStep::Poll {
            self.enter(ts, thread, id, true);
        }
        let ticket = events.push(ts, thread, stack.as_ref(), || {
            (What::TaskStep { step, task, took }, About::Nothing)
        });
        let polling = self.workers[thread.key].polls.last().map(|poll| poll.task.clone());
        if step == TaskStep::PollEnd {
            self.enter(ts, thread, polling.map_or(0, |task| task.id), true);
        } else if let Some(who) = events.held(ticket).and_then(|event| event.who.as_mut()) {
            // The probe of a step does not read the thread's task, so only a poll that we have seen begin is sure.
            who.task = polling;
        }
    }

    /// Returns the task that takes the step, and how long it was in the queue or in the poll.
    fn count_step(
        &mut self,
        ts: Nanos,
        thread: &Thread,
        (step, id): (TaskStep, TaskId),
        stack: Option<&Rc<Backtrace>>,
    ) -> Option<(Rc<Task>, Option<Nanos>)> {
        let (executor, polls) =
            (self.executors.get_mut(thread.process.key)?, &mut self.workers[thread.key].polls);
        let ended = if step == TaskStep::PollEnd { Some(polls.pop()?) } else { None };
        let entry = executor.see(ts, ended.as_ref().map_or(id, |poll| poll.task.id))?;
        let (task, future) = (entry.task.clone(), entry.future_id());
        let took = match step {
            TaskStep::Spawn | TaskStep::Wake => {
                entry.totals.wakes += u64::from(step == TaskStep::Wake);
                entry.woken.get_or_insert(ts);
                if let Some(stack) = stack {
                    executor.futures.entry(future).or_default().spawned_at = Some(stack.clone());
                }
                None
            }
            TaskStep::Poll => {
                if polls.len() == DEEPEST {
                    polls.clear();
                }
                polls.push(OpenPoll { task: task.clone(), began: ts });
                entry.totals.polls += 1;
                let waited = entry.woken.take().map(|woken| ts.saturating_sub(woken));
                if let Some(waited) = waited {
                    entry.totals.scheduled = entry.totals.scheduled.saturating_add(waited);
                    executor.futures.entry(future).or_default().wake_to_poll.add(waited);
                }
                waited
            }
            TaskStep::PollEnd => {
                let length = ts.saturating_sub(ended?.began);
                entry.totals.busy = entry.totals.busy.saturating_add(length);
                executor.futures.entry(future).or_default().poll_time.add(length);
                Some(length)
            }
        };
        Some((task, took))
    }
}
