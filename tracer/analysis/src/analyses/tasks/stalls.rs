//! The times that a task has kept a worker to itself: asleep in a call, or computing in one poll.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_record::{Nanos, Pid, TaskId, Tid};
use tracer_syscall::nr;

use super::Tasks;
use super::executor::Executor;
use super::tokio_frames::{is_on_a_worker, is_runtimes_own};
use super::{Stall, StallCause, WorstStall};
use crate::analyses::Context;
use crate::model::About;
use crate::model::activity::Cause;
use crate::model::backtrace::Backtrace;
use crate::model::frame::Site;
use crate::model::memory::is_memory_call;
use crate::model::role::Role;
use crate::model::sched::OffCpuTime;
use crate::model::snapshot::RecentStall;
use crate::model::task::Task;
use crate::model::thread::Thread;

const MILLISECOND: Nanos = 1_000_000;
/// The most places in the code at which one process's stalls are counted.
pub const MAX_PLACES: usize = 1024;
const MAX_IDS: usize = 1000;
/// A poll is on record once it has computed for this long.
const LONG_POLL: Nanos = 8 * MILLISECOND;
/// Two sightings of one poll are further apart than this.
const BETWEEN_SIGHTINGS: Nanos = 2 * MILLISECOND;
const MAX_SAMPLES: usize = 128;

type Place = (StallCause, Option<Cause>, Option<u64>);

#[derive(Default)]
pub struct Stalls(FxHashMap<Place, Totals>);

#[derive(Default)]
struct Totals {
    count: u64,
    total: Nanos,
    worst: Worst,
    tasks: BTreeSet<TaskId>,
    tids: BTreeSet<Tid>,
    most_ready: Option<u64>,
}

#[derive(Default)]
struct Worst {
    figures: WorstStall,
    /// Asleep, or computing.
    time: Nanos,
    task: Option<Rc<Task>>,
    stack: Option<Rc<Backtrace>>,
}

/// One stall, as far as it has got.
struct Progress<'a> {
    place: Place,
    task: Rc<Task>,
    tid: Tid,
    stack: Option<&'a Rc<Backtrace>>,
    so_far: WorstStall,
    /// Its time asleep or computing, and how much of that was counted before.
    time: Nanos,
    counted: Nanos,
    /// How many like it it stands for.
    weight: u64,
}

/// The call that a thread is in, for a task.
pub struct Sleep {
    /// The scheduler's clocks at its entry.
    before: OffCpuTime,
    counted: Nanos,
    sample: Option<(Rc<Backtrace>, u32)>,
}

impl Sleep {
    pub fn new(before: OffCpuTime) -> Self {
        Self { before, counted: 0, sample: None }
    }

    pub fn sample(&mut self, stack: &Rc<Backtrace>, weight: u32) {
        self.sample = Some((stack.clone(), weight));
    }
}

/// A poll that has been seen to last.
pub struct LongPoll {
    task: TaskId,
    /// The time and the scheduler's clocks at its first sighting.
    first: (Nanos, OffCpuTime),
    length: Nanos,
    /// The timer's samples since then.
    sampled: Nanos,
    stacks: Vec<Rc<Backtrace>>,
    counted: Option<(Place, Nanos)>,
    /// Its time in blocking calls, and the stack of the latest.
    blocked: Nanos,
    blocked_at: Option<Rc<Backtrace>>,
}

impl LongPoll {
    pub fn sample(&mut self, task: Option<TaskId>, stack: &Rc<Backtrace>, time: Nanos) {
        if task == Some(self.task) {
            self.sampled = self.sampled.saturating_add(time);
            if self.stacks.len() < MAX_SAMPLES {
                self.stacks.push(stack.clone());
            }
        }
    }

    /// A stack of the function that has most of its samples.
    fn hottest(&self) -> Option<&Rc<Backtrace>> {
        let share = |stack: &&Rc<Backtrace>| {
            self.stacks.iter().filter(|other| function_of(other) == function_of(stack)).count()
        };
        self.stacks.iter().max_by_key(share)
    }
}

fn function_of(stack: &Backtrace) -> Option<u64> {
    stack.site_or_innermost().map(|frame| frame.function_key)
}

impl Tasks {
    /// A sleep that may never end is counted as it goes.
    pub fn count_call(&mut self, cx: &Context<'_>, thread: &Thread, has_ended: bool) {
        let Some(call) = cx.core.calls.current(thread) else { return };
        let (ts, away) = (cx.ts, cx.core.sched.off_cpu(thread, cx.ts));
        let asleep_in = Cause::of(Some(call.nr), &call.about);
        let worker = &mut self.workers[thread.key];
        let (Some(mut sleep), Some(task)) = (worker.sleep.take(), thread.task()) else { return };
        let Some(executor) = self.executors.get_mut(thread.process.key) else { return };
        let is_timed_sleep = matches!(asleep_in, Cause::Call(nr::NANOSLEEP | nr::CLOCK_NANOSLEEP));
        let time = match self.settings.sees_sleeps {
            false if is_timed_sleep => ts.saturating_sub(call.entered),
            _ => away.blocked.saturating_sub(sleep.before.blocked),
        };
        // Where there are samples, those calls that have one stand for the rest.
        let (stack, weight) = match &sleep.sample {
            Some((stack, weight)) => (Some(stack), *weight),
            None => (call.backtrace.as_ref(), (!self.settings.has_samples).into()),
        };
        let counted = sleep.counted;
        if time > counted && (has_ended || weight == 1) {
            // Any task may map memory or start a thread.
            let is_unavoidable = is_memory_call(call.nr) || matches!(call.about, About::Spawn(_));
            let is_stall = worker.is_async && weight > 0 && !is_unavoidable;
            if let Some(cause) = cause_of(asleep_in, stack, &task).filter(|_| is_stall) {
                let place = (cause, Some(asleep_in), stack.and_then(|stack| stack.site_hash()));
                executor.note_stall(thread.tid(), call.entered, time, stack);
                if let Some(poll) = worker.long_poll.as_mut().filter(|poll| poll.task == task.id) {
                    poll.blocked = poll.blocked.saturating_add(time - counted);
                    poll.blocked_at = stack.cloned();
                }
                let so_far = WorstStall {
                    ts: call.entered,
                    length_ns: time,
                    blocked_ns: Some(time),
                    ..WorstStall::default()
                };
                executor.count_stall(Progress {
                    place,
                    task: task.clone(),
                    tid: thread.tid(),
                    stack,
                    so_far,
                    time,
                    counted,
                    weight: weight.into(),
                });
            }
            sleep.counted = time;
        }
        if let Some(entry) = executor.see(ts, task.id) {
            entry.totals.calls += u64::from(has_ended);
            entry.totals.blocked =
                entry.totals.blocked.saturating_add(sleep.counted.saturating_sub(counted));
        }
        if !has_ended {
            worker.sleep = Some(sleep);
        }
    }

    pub fn still_polling(
        &mut self,
        ts: Nanos,
        thread: &Thread,
        away: OffCpuTime,
        id: TaskId,
        length: Nanos,
    ) {
        let Some(executor) = self.executors.get_mut(thread.process.key) else { return };
        let slot = &mut self.workers[thread.key].long_poll;
        let is_same = |poll: &&mut LongPoll| {
            poll.task == id && length.saturating_sub(poll.length) > BETWEEN_SIGHTINGS
        };
        let Some(poll) = slot.as_mut().filter(is_same) else {
            *slot = Some(LongPoll {
                task: id,
                first: (ts, away),
                length,
                sampled: 0,
                stacks: Vec::new(),
                counted: None,
                blocked: 0,
                blocked_at: None,
            });
            return;
        };
        poll.length = length;
        let (began, before) = poll.first;
        let blocked = away.blocked.saturating_sub(before.blocked).min(length);
        let queued = away.queued.saturating_sub(before.queued).min(length - blocked);
        // The clocks count time in which ptrace or a hypervisor has held the thread. Samples do not.
        let awake = ts.saturating_sub(began).min(length).saturating_sub(blocked + queued);
        let time = if self.settings.period.is_some() { awake.min(poll.sampled) } else { awake };
        // Many brief calls in one poll hold the worker up as one long call does.
        if time.saturating_add(poll.blocked) >= LONG_POLL {
            let stack =
                if time > poll.blocked { poll.stacks.last() } else { poll.blocked_at.as_ref() };
            executor.note_stall(thread.tid(), ts.saturating_sub(length), length, stack);
        }
        if time < LONG_POLL {
            return;
        }
        let Some(task) = executor.see(ts, id).map(|entry| entry.task.clone()) else { return };
        let stack = poll.hottest().cloned();
        let (place, counted) = poll
            .counted
            .unwrap_or(((StallCause::Computing, None, stack.as_deref().and_then(function_of)), 0));
        poll.counted = Some((place, time.max(counted)));
        let if_seen = |time| self.settings.sees_sleeps.then_some(time);
        let so_far = WorstStall {
            ts: ts.saturating_sub(length),
            length_ns: length,
            computing_ns: Some(time),
            blocked_ns: if_seen(blocked),
            queued_ns: if_seen(queued),
            ..WorstStall::default()
        };
        executor.count_stall(Progress {
            place,
            task,
            tid: thread.tid(),
            stack: stack.as_ref(),
            so_far,
            time,
            counted,
            weight: 1,
        });
    }
}

/// `None` for a sleep that is no fault of the task's, or that holds no other task up.
fn cause_of(cause: Cause, stack: Option<&Rc<Backtrace>>, task: &Task) -> Option<StallCause> {
    let frames = stack.iter().flat_map(|stack| &stack.frames);
    let mut functions = frames.map(|frame| frame.path());
    let caller = stack.and_then(|stack| Some(stack.caller()?.path()));
    if task.future().is_some_and(|future| future.is_blocking)
        || caller.is_some_and(is_runtimes_own)
        || !is_on_a_worker(functions.clone())
    {
        return None;
    }
    Some(match cause {
        _ if functions.any(|function| function.contains("getaddrinfo")) => StallCause::Dns,
        Cause::Call(nr::NANOSLEEP | nr::CLOCK_NANOSLEEP) => StallCause::Sleep,
        Cause::Wait(Role::ArenaLock) | Cause::Fault => return None,
        // Without a stack, these may be the runtime's own.
        Cause::Wait(_) | Cause::Call(nr::EPOLL_WAIT | nr::EPOLL_PWAIT) if stack.is_none() => {
            return None;
        }
        Cause::Wait(role) if role.is_contention() => StallCause::Lock,
        Cause::Wait(_) => StallCause::Wait,
        Cause::Call(_) => StallCause::Io,
    })
}

impl Executor {
    fn note_stall(&mut self, tid: Tid, began: Nanos, length: Nanos, stack: Option<&Rc<Backtrace>>) {
        let has_room = self.recent_stalls.len() < MAX_IDS || self.recent_stalls.contains_key(&tid);
        if length >= RecentStall::MIN_LENGTH && has_room {
            self.recent_stalls.entry(tid).or_default().add(began, length, stack);
        }
    }

    fn count_stall(&mut self, stall: Progress<'_>) {
        if self.stalls.is_full() && !self.stalls.0.contains_key(&stall.place) {
            return;
        }
        let totals = self.stalls.0.entry(stall.place).or_default();
        if stall.counted == 0 {
            totals.count = totals.count.saturating_add(stall.weight);
        }
        let more = stall.time.saturating_sub(stall.counted).saturating_mul(stall.weight);
        totals.total = totals.total.saturating_add(more);
        if totals.tasks.len() < MAX_IDS {
            totals.tasks.insert(stall.task.id);
        }
        if totals.tids.len() < MAX_IDS {
            totals.tids.insert(stall.tid);
        }
        if self.last_census > Some(stall.so_far.ts) {
            totals.most_ready = totals.most_ready.max(Some(self.ready));
        }
        if stall.time >= totals.worst.time {
            totals.worst = Worst {
                figures: stall.so_far,
                time: stall.time,
                task: Some(stall.task),
                stack: stall.stack.cloned(),
            };
        }
    }
}

impl Stalls {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_PLACES
    }

    pub fn describe(&self, pid: Pid) -> Vec<Stall> {
        let describe = |(&(cause, on, _), totals): (&Place, &Totals)| {
            let Worst { figures, task, stack, .. } = &totals.worst;
            let task = task.as_ref()?;
            Some(Stall {
                pid,
                cause,
                on: on.map(|on| on.to_string()),
                site: stack.as_ref().and_then(|stack| stack.site()).map(Site::describe),
                stack: stack.as_ref().map(|stack| stack.describe_own()).unwrap_or_default(),
                count: totals.count,
                total_ns: totals.total,
                worst: WorstStall {
                    task: task.id,
                    future: task.future().map(|future| future.name.clone()),
                    ..figures.clone()
                },
                tasks: totals.tasks.iter().copied().collect(),
                tids: totals.tids.iter().copied().collect(),
                most_ready: totals.most_ready,
            })
        };
        let mut stalls: Vec<_> = self.0.iter().filter_map(describe).collect();
        stalls.sort_by_key(|stall| (Reverse(stall.total_ns), stall.worst.ts));
        stalls
    }
}
