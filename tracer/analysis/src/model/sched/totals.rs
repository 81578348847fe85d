//! What the scheduler's part adds up: for a thread, for a process and for the trace.

use std::cmp::Reverse;

use tracer_record::{Clocks, FoldedSwitches, Nanos, SwitchReason, Sysno};
use tracer_syscall as syscall;

use crate::model::about::About;
use crate::model::histogram::Histogram;
use crate::model::role::Role;
use crate::model::snapshot::{Blocked, SchedulerSnapshot, ThreadSnapshot};
use crate::model::state::{Rival, State};
use crate::model::thread::Who;
use crate::model::top_threads::TopThreads;

#[derive(Default)]
pub struct ThreadTotals {
    times: Times,
    /// What the kernel's clocks showed when we began to count.
    clock_base: Option<Clocks>,
    /// What to add, wrapping, to our running and runnable times to get the kernel's at its latest switch.
    correction: Clocks,
    voluntary: u64,
    involuntary: u64,
    migrations: u64,
    cpus: Vec<u16>,
    woken_by: TopThreads,
    preempted_by: TopThreads,
    run_queue: Histogram,
    time_slice: Histogram,
    /// The clones that it has made.
    spawn_call: Histogram,
    /// When its parent entered the clone, until it first runs.
    spawned_at: Option<Nanos>,
    spawn_latency: Option<Nanos>,
}

#[derive(Clone, Default)]
struct Times {
    /// The time for which ptrace has held the thread.
    stopped: Nanos,
    running: Nanos,
    runnable: Nanos,
    uninterruptible: Nanos,
    blocked: Vec<Sleeps>,
}

#[derive(Clone)]
struct Sleeps {
    cause: Cause,
    count: u64,
    time: Nanos,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Futex(Role),
    Call(Sysno),
    /// Any, in a light trace that has only added them up.
    Folded,
    /// A page fault, a stop, or a call that is not being traced.
    Other,
}

impl Cause {
    fn of(blocker: &About) -> Self {
        match blocker {
            About::Wait(label) => Self::Futex(label.role),
            &About::Call(nr) => Self::Call(nr),
            _ => Self::Other,
        }
    }

    fn name(self) -> String {
        match self {
            Self::Futex(role) => role.name().into(),
            Self::Call(nr) => syscall::name(nr).into(),
            Self::Folded => "short sleeps".into(),
            Self::Other => "other".into(),
        }
    }
}

impl Times {
    fn add(&mut self, state: &State, time: Nanos) {
        match state {
            State::Running { .. } => self.running = self.running.saturating_add(time),
            State::Runnable(_) => self.runnable = self.runnable.saturating_add(time),
            State::Sleeping(blocker) => self.add_sleeps(Cause::of(blocker), 1, time),
            State::Uninterruptible(blocker) => {
                self.uninterruptible = self.uninterruptible.saturating_add(time);
                self.add_sleeps(Cause::of(blocker), 1, time);
            }
            State::Stopped => self.stopped = self.stopped.saturating_add(time),
            State::Unknown | State::Ended => {}
        }
    }

    fn add_sleeps(&mut self, cause: Cause, count: u64, time: Nanos) {
        match self.blocked.iter_mut().find(|sleeps| sleeps.cause == cause) {
            Some(sleeps) => {
                sleeps.count = sleeps.count.saturating_add(count);
                sleeps.time = sleeps.time.saturating_add(time);
            }
            None => self.blocked.push(Sleeps { cause, count, time }),
        }
    }
}

fn minus(a: Clocks, b: Clocks) -> Clocks {
    Clocks {
        running: a.running.wrapping_sub(b.running),
        runnable: a.runnable.wrapping_sub(b.runnable),
    }
}

impl ThreadTotals {
    pub fn spawned(&mut self, asked: Option<Nanos>) {
        self.spawned_at = asked;
        self.clock_base = Some(Clocks::default());
    }

    pub fn count_spawn_call(&mut self, time: Nanos) {
        self.spawn_call.add(time);
    }

    pub fn count_wake(&mut self, by: Option<&Who>) {
        self.woken_by.add(by.map(|by| Rival::Traced(by.thread.clone())));
    }

    #[inline]
    pub fn count_time(&mut self, state: &State, time: Nanos, is_whole: bool) {
        self.times.add(state, time);
        match state {
            State::Running { .. } if is_whole => self.time_slice.add(time),
            State::Runnable(_) if is_whole => self.run_queue.add(time),
            _ => {}
        }
    }

    pub fn count_arrival(&mut self, ts: Nanos, from: Option<u16>, cpu: u16) {
        self.migrations += u64::from(from.is_some_and(|from| from != cpu));
        if let Err(index) = self.cpus.binary_search(&cpu) {
            self.cpus.insert(index, cpu);
        }
        if let Some(spawned) = self.spawned_at.take() {
            self.spawn_latency = Some(ts.saturating_sub(spawned));
        }
    }

    /// Call after the time up to the switch has been counted.
    pub fn count_switch(
        &mut self,
        reason: SwitchReason,
        next: Option<&Rival>,
        clocks: Option<Clocks>,
    ) {
        match reason {
            SwitchReason::Preempted => {
                self.involuntary += 1;
                self.preempted_by.add(next.cloned());
            }
            SwitchReason::Blocked | SwitchReason::Uninterruptible => self.voluntary += 1,
            SwitchReason::Exited | SwitchReason::Observed => {}
        }
        if let Some(clocks) = clocks {
            let ours = Clocks { running: self.times.running, runnable: self.times.runnable };
            let base = *self.clock_base.get_or_insert(minus(clocks, ours));
            self.correction = minus(minus(clocks, base), ours);
        }
    }

    pub fn add_folded(&mut self, switches: &FoldedSwitches) {
        // They come from a file, and the counts must have room to grow.
        let add =
            |total: &mut u64, more: u64| *total = total.saturating_add(more).min(u64::MAX / 2);
        add(&mut self.times.running, switches.running);
        add(&mut self.times.runnable, switches.queued);
        add(&mut self.voluntary, switches.sleeps);
        add(&mut self.involuntary, switches.preemptions);
        add(&mut self.migrations, switches.migrations);
        if switches.sleeps > 0 {
            self.times.add_sleeps(Cause::Folded, switches.sleeps, switches.blocked);
        }
    }

    /// The thread has been in `state` for `so_far`, which has not been counted yet.
    pub fn describe(&self, state: &State, so_far: Nanos, out: &mut ThreadSnapshot) {
        let mut times = self.times.clone();
        times.add(state, so_far);
        times.blocked.sort_by_key(|sleeps| Reverse(sleeps.time));
        // These two are as `schedstat` has them. Switch times alone would also count what a
        // hypervisor stole, and the moment between a wake-up and the queue.
        out.running_ns = Some(times.running.wrapping_add(self.correction.running));
        out.runnable_ns = Some(times.runnable.wrapping_add(self.correction.runnable));
        out.on_cpu_ns = Some(times.running);
        out.blocked_ns =
            Some(times.blocked.iter().fold(0, |sum, sleeps| sleeps.time.saturating_add(sum)));
        out.stopped_ns = Some(times.stopped);
        out.uninterruptible_ns = Some(times.uninterruptible);
        for Sleeps { cause, count, time } in times.blocked {
            let call = if let Cause::Call(nr) = cause { Some(nr) } else { None };
            out.blocked_on.push(Blocked { on: cause.name(), call, sleeps: count, time_ns: time });
        }
        out.voluntary = Some(self.voluntary);
        out.involuntary = Some(self.involuntary);
        out.migrations = Some(self.migrations);
        out.cpus = self.cpus.clone();
        out.woken_by = self.woken_by.peers();
        out.preempted_by = self.preempted_by.peers();
        out.histograms.run_queue_wait = self.run_queue.distribution();
        out.histograms.time_slice = self.time_slice.distribution();
        out.spawn_latency_ns = self.spawn_latency;
    }
}

#[derive(Clone, Default)]
pub struct TraceTotals {
    run_queue: Histogram,
    time_slice: Histogram,
    spawn_call: Histogram,
    spawn_latency: Histogram,
}

impl TraceTotals {
    pub fn add(&mut self, thread: &ThreadTotals) {
        self.run_queue.merge(&thread.run_queue);
        self.time_slice.merge(&thread.time_slice);
        self.spawn_call.merge(&thread.spawn_call);
        if let Some(latency) = thread.spawn_latency {
            self.spawn_latency.add(latency);
        }
    }

    pub fn describe(&self, out: &mut SchedulerSnapshot) {
        out.histograms.run_queue_wait = self.run_queue.distribution();
        out.histograms.time_slice = self.time_slice.distribution();
        out.spawn_call = self.spawn_call.distribution();
        out.spawn_latency = self.spawn_latency.distribution();
    }
}

/// How many threads of a process want a CPU, and the time spent at each such number.
pub struct Demand {
    pub threads: u32,
    since: Nanos,
    times: Vec<Nanos>,
    /// The time of threads whose switches were folded, which the rest leaves out.
    pub folded: Clocks,
}

impl Demand {
    pub fn new(since: Nanos, threads: u32) -> Self {
        Self { threads, since, times: Vec::new(), folded: Clocks::default() }
    }

    pub fn add_folded(&mut self, switches: &FoldedSwitches) {
        self.folded.running = self.folded.running.saturating_add(switches.running);
        self.folded.runnable = self.folded.runnable.saturating_add(switches.queued);
    }

    pub fn change(&mut self, ts: Nanos, is_more: bool) {
        add_at(&mut self.times, self.threads, ts.saturating_sub(self.since));
        self.threads = if is_more { self.threads + 1 } else { self.threads.saturating_sub(1) };
        self.since = self.since.max(ts);
    }

    pub fn times(&self, now: Nanos) -> Vec<Nanos> {
        let mut times = self.times.clone();
        add_at(&mut times, self.threads, now.saturating_sub(self.since));
        times
    }
}

fn add_at(times: &mut Vec<Nanos>, threads: u32, time: Nanos) {
    let index = threads as usize;
    if times.len() <= index {
        times.resize(index + 1, 0);
    }
    times[index] = times[index].saturating_add(time);
}
