//! Each thread's state in the scheduler. A preempted thread is runnable, so its time until it is back
//! is run-queue wait, just as after a wake-up.

use super::event::{About, Rival, What};
use super::state::{Epoch, Task, World};
use super::{Model, Role, View};
use crate::record::{self, Clocks, FoundState, Nanos, Record, SwitchReason, Sysno, Tid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Unknown,
    Running,
    Runnable,
    Blocked(Cause),
    /// Held by our own ptrace.
    Observed,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Futex(Role),
    Call(Sysno),
    /// A page fault, a stop, or a call that is not being traced.
    Other,
}

impl State {
    fn blocked_on(blocker: &About) -> Self {
        Self::Blocked(match blocker {
            About::Wait(label) => Cause::Futex(label.role),
            &About::Call(nr) => Cause::Call(nr),
            _ => Cause::Other,
        })
    }

    pub fn wants_cpu(self) -> bool {
        matches!(self, Self::Running | Self::Runnable)
    }
}

#[derive(Debug)]
pub struct Sched {
    pub state: State,
    pub since: Nanos,
    pub epoch: Epoch,
    pub cpu: Option<u16>,
    /// A wake-up can overtake the switch that puts its thread to sleep.
    woken_early: bool,
    pub last_wake: Option<LastWake>,
    /// The kernel's count of its running time, when it last left a CPU.
    pub ran: Option<Nanos>,
}

#[derive(Clone, Copy, Debug)]
pub struct LastWake {
    pub ts: Nanos,
    pub by: Option<Tid>,
}

impl Sched {
    pub fn new(ts: Nanos, epoch: Epoch) -> Self {
        Self {
            state: State::Unknown,
            since: ts,
            epoch,
            cpu: None,
            woken_early: false,
            last_wake: None,
            ran: None,
        }
    }
}

impl<V: View> Model<V> {
    pub(super) fn switch_out(
        &mut self,
        record: &Record<'_>,
        cpu: u16,
        reason: SwitchReason,
        next: Option<record::Task>,
        clocks: Option<Clocks>,
    ) {
        let is_last = reason == SwitchReason::Exited;
        // A leader that an exec has replaced makes its last switch under the other thread's tid.
        if is_last && self.tasks.get(&record.tid).is_none_or(|task| task.status.is_none()) {
            return;
        }
        let next = next.filter(|_| reason == SwitchReason::Preempted).and_then(|next| {
            match self.tasks.get(&next.tid) {
                Some(task) => Some(Rival::Traced(task.thread.clone())),
                None => next.name.map(Rival::Untraced),
            }
        });
        self.with_task(record, |task, world| {
            task.switch_out(world, record.ts, cpu, reason, next, clocks)
        });
        if is_last {
            self.remove(record.ts, record.tid);
        }
    }

    pub(super) fn wake(&mut self, record: &Record<'_>, by: Option<Tid>, cpu: u16) {
        let waker = self.who(by);
        self.with_task(record, |task, world| {
            task.sched.woken_early = task.sched.state == State::Running;
            if !task.sched.state.wants_cpu() {
                task.shift(world, record.ts, State::Runnable);
            }
            task.sched.last_wake = Some(LastWake { ts: record.ts, by });
            if world.wants.statistics {
                task.stats.count_wake(
                    world,
                    &task.thread,
                    task.call.as_ref(),
                    waker.as_ref().map(|waker| &waker.thread),
                );
            }
            let epoch = world.epoch;
            world.show(record.ts, &task.thread, || {
                (What::Wake { by: waker, cpu }, task.blocker(epoch))
            });
        });
    }
}

impl Task {
    fn switch_out(
        &mut self,
        world: &mut World,
        ts: Nanos,
        cpu: u16,
        reason: SwitchReason,
        next: Option<Rival>,
        clocks: Option<Clocks>,
    ) {
        self.make_up_for_unseen_arrival(world, ts, cpu, clocks);
        let blocker = if reason == SwitchReason::Blocked {
            self.blocker(world.epoch)
        } else {
            About::Nothing
        };
        let state = match reason {
            SwitchReason::Preempted => State::Runnable,
            SwitchReason::Blocked => State::blocked_on(&blocker),
            SwitchReason::Observed => State::Observed,
            SwitchReason::Exited => State::Ended,
        };
        self.sched.cpu = Some(cpu);
        self.shift(world, ts, state);
        if world.wants.statistics {
            self.stats.count_switch(reason, next.as_ref(), clocks);
        }
        world.show(ts, &self.thread, || (What::SwitchOut { cpu, reason, next }, blocker));
    }

    /// A kernel may run no probe on behalf of certain tasks, and then reports no switch from one of
    /// them. Its own clock for this thread says when that was.
    fn make_up_for_unseen_arrival(
        &mut self,
        world: &mut World,
        ts: Nanos,
        cpu: u16,
        clocks: Option<Clocks>,
    ) {
        let before = std::mem::replace(&mut self.sched.ran, clocks.map(|clocks| clocks.running));
        let was_away = matches!(self.sched.state, State::Runnable | State::Blocked(_))
            && self.sched.epoch == world.epoch;
        if let Some((before, now)) = before.zip(self.sched.ran).filter(|_| was_away) {
            self.switch_in(
                world,
                ts.saturating_sub(now.saturating_sub(before)).max(self.sched.since),
                cpu,
            );
        }
    }

    pub fn switch_in(&mut self, world: &mut World, ts: Nanos, cpu: u16) {
        if std::mem::take(&mut self.sched.woken_early)
            && matches!(self.sched.state, State::Blocked(_))
        {
            self.shift(world, self.sched.since, State::Runnable);
        }
        let was_queued = self.sched.state == State::Runnable && self.sched.epoch == world.epoch;
        let waited = was_queued.then(|| ts.saturating_sub(self.sched.since));
        let from = self.sched.cpu.replace(cpu);
        self.shift(world, ts, State::Running);
        if world.wants.statistics {
            self.stats.count_arrival(world, ts, from, cpu);
        }
        world.show(ts, &self.thread, || (What::SwitchIn { cpu, waited }, About::Nothing));
    }

    /// A thread that makes a call is running, even if we never saw it start to.
    #[inline]
    pub fn is_running(&mut self, world: &mut World, ts: Nanos) {
        self.sched.woken_early = false;
        if (self.sched.state == State::Unknown || self.sched.epoch != world.epoch)
            && world.sees_switches()
        {
            self.shift(world, ts, State::Running);
        }
    }

    pub fn found_in(&mut self, world: &mut World, ts: Nanos, state: FoundState) {
        let state = match state {
            FoundState::Running { cpu } => {
                self.sched.cpu = Some(cpu);
                State::Running
            }
            FoundState::Runnable => State::Runnable,
            FoundState::Blocked => State::blocked_on(&self.blocker(world.epoch)),
        };
        if world.sees_switches() {
            self.shift(world, ts, state);
        }
    }

    pub fn leave_the_scheduler(&mut self, world: &mut World, ts: Nanos) {
        if self.sched.state != State::Ended {
            // Its last switch did not come, so what it did since is not known.
            self.shift(
                world,
                self.sched.since.max(self.stats.ended.unwrap_or(ts).min(self.last_seen)),
                State::Ended,
            );
        }
    }

    /// What it sleeps in, if it sleeps.
    fn blocker(&self, now: Epoch) -> About {
        match self.call.as_ref().filter(|call| !call.is_in_doubt(now)) {
            Some(call) if call.wait.is_some() => call.about.clone(),
            Some(call) => About::Call(call.nr),
            None => About::Nothing,
        }
    }

    fn shift(&mut self, world: &mut World, ts: Nanos, state: State) {
        let Sched { state: before, since, epoch, .. } = self.sched;
        if world.wants.statistics {
            let known = if epoch == world.epoch { before } else { State::Unknown };
            self.stats.count_time(&mut world.stats, known, ts.saturating_sub(since));
            if before.wants_cpu() != state.wants_cpu() {
                self.process.borrow_mut().stats.change_demand(ts, state.wants_cpu());
            }
        }
        (self.sched.state, self.sched.since, self.sched.epoch) =
            (state, ts.max(since), world.epoch);
    }
}

#[cfg(test)]
mod tests {
    use crate::model::story::Story;
    use crate::record::{Clocks, Fact, SwitchReason};

    #[test]
    fn an_arrival_that_was_not_reported_is_dated_by_the_kernels_clock() {
        let mut story = Story::new();
        story.forks(101).by(101).tell(Fact::Wake { by: None, cpu: 0 }).after(8_000);
        let clocks = Some(Clocks { running: 3_000, runnable: 7_000 });
        story.tell(Fact::SwitchOut { cpu: 0, reason: SwitchReason::Blocked, next: None, clocks });
        let thread = story.snapshot().threads.remove(1);
        let waited = thread.histograms.run_queue_wait.map(|wait| wait.sum_ns);
        assert_eq!((thread.on_cpu_ns, waited), (Some(3_000), Some(7_000)));
    }
}
