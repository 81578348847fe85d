//! Gives each state of a thread to the actor that is on it, and passes paths from waker to sleeper.

use tracer_record::{Sysno, TaskId};
use tracer_syscall::{Outcome, descriptors, nr};

use super::actor::{Actor, ActorKey};
use super::path::{CpuSample, Party, Path, Spent};
use super::requests::{Heard, RequestId};
use super::step::{On, Step, Wait};
use super::{Doing, Time};
use crate::analyses::prelude::*;
use crate::model::{Queued, State};

/// A thread that has gone from sleep to sleep this often keeps a rhythm of its own.
const TICKS_OF_A_TICKER: u32 = 3;
const MAX_HANDOFFS: usize = 4096;

pub struct Track {
    pub thread: Rc<Thread>,
    pub own: ActorKey,
    /// The thread in whose `thread::scope` it was spawned.
    pub scope_owner: Option<ThreadKey>,
    /// Its latest wait for a client that has a stack.
    pub last_wait_for_client: Option<Rc<Wait>>,
    /// Its own, or that of the task that it is in.
    pub current: ActorKey,
    /// The task that it has left, unless it has slept since.
    last_task: Option<ActorKey>,
    /// What its time goes on now.
    spent: Spent,
    /// The wait of its present call, which may sleep more than once.
    pub sleep: Option<Sleep>,
    /// A stack for the time away that is about to begin.
    next_stack: Option<(Rc<Backtrace>, u64)>,
    pub is_in_runtime: bool,
    /// A census has found it blocking on a future, so it is no worker.
    has_blocked_on: bool,
    ticks: Ticks,
    /// It has read from a connection that its process has accepted.
    pub serves_clients: bool,
    /// The fork that it is in, whose stack is yet to come.
    pub fork: Option<Rc<Wait>>,
    pub heard: Heard,
    /// The request that it has last worked for, unless it has slept since.
    pub last_request: Option<RequestId>,
}

/// A thread's latest waits in a row that only time has ended, by itself or through a ticker.
#[derive(Clone, Copy, Default)]
struct Ticks {
    count: u32,
    /// When the sleep behind the last one began.
    last: Nanos,
}

/// What a thread passes to one whose wait it ends.
#[derive(Clone)]
pub struct Baton {
    path: Path,
    ticks: Ticks,
    /// The path is that of a runtime's worker between tasks, which has been of no use to anybody.
    is_idle: bool,
}

pub struct Sleep {
    pub wait: Rc<Wait>,
    pub began: Nanos,
    pub was_found: bool,
    pub call: Option<Sysno>,
    pub args: [u64; 6],
    pub fd: Option<i32>,
    pub joined: Option<Rc<Thread>>,
    /// The CPU time of its process as it began.
    pub cpu_before: Nanos,
    /// The thread is parked in a runtime, so the wait is that of the future which it blocks on.
    pub is_parked: bool,
    /// Once it has been woken, its path until then. A signal that tears it from the wait ends nothing.
    before_wake: Option<Path>,
    /// A ticker has woken it, after a sleep that began then.
    tick: Option<Nanos>,
    /// The thread has been torn from the wait, and has done nothing since.
    is_broken_off: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Handoff {
    Futex(ProcessKey, u64),
    Thread(ThreadKey),
    ChildOf(ProcessKey),
}

impl Sleep {
    fn is_timed(&self) -> bool {
        matches!(self.wait.doing(), Doing::Sleep | Doing::Timer)
    }
}

impl Track {
    pub fn new(thread: &Rc<Thread>, own: ActorKey) -> Self {
        Self {
            thread: thread.clone(),
            own,
            scope_owner: None,
            last_wait_for_client: None,
            current: own,
            last_task: None,
            spent: Spent::Unseen(None),
            sleep: None,
            next_stack: None,
            is_in_runtime: false,
            has_blocked_on: false,
            ticks: Ticks::default(),
            serves_clients: false,
            fork: None,
            heard: Heard::default(),
            last_request: None,
        }
    }

    pub fn has_only_slept(&self) -> bool {
        self.ticks.count > 0 && self.thread.tid() != self.thread.pid
    }

    /// The wait that it is in, or has been woken from and has yet to return from.
    pub fn open_sleep(&self) -> Option<&Sleep> {
        let is_asleep = |sleep: &Sleep| matches!(&self.spent, Spent::Waiting(it) if Rc::ptr_eq(it, &sleep.wait));
        self.sleep.as_ref().filter(|sleep| is_asleep(sleep) || sleep.before_wake.is_some())
    }

    /// What has gone on since the end of `path`, which is taken back to before a wake-up that may be a kill.
    pub fn open_state(&self, path: &mut Path) -> Spent {
        match self.sleep.as_ref().and_then(|sleep| Some((sleep, sleep.before_wake.as_ref()?))) {
            Some((sleep, before)) => {
                path.clone_from(before);
                Spent::Waiting(sleep.wait.clone())
            }
            None => self.spent.clone(),
        }
    }

    pub fn forget_wake(&mut self) {
        self.sleep.iter_mut().for_each(|sleep| sleep.before_wake = None);
    }
}

impl Time {
    /// Gives the time until `ts` to the actor that is on the thread, unless that is suspended.
    #[inline]
    pub(super) fn advance(&mut self, key: ThreadKey, ts: Nanos) {
        let track = &self.threads[key];
        let actor = &mut self.actors[track.current];
        if actor.thread == Some(key) {
            actor.spend(ts, track.spent.clone());
        }
    }

    pub(super) fn change_state(&mut self, cx: &Context<'_>, thread: &Rc<Thread>, state: &State) {
        let (key, ts) = (thread.key, cx.ts);
        let track = &self.threads[key];
        if track.sleep.as_ref().is_some_and(|sleep| sleep.is_broken_off) {
            return;
        }
        let was_asleep = track.open_sleep().is_some_and(|sleep| sleep.before_wake.is_none());
        if was_asleep && state.blocked_on().is_none() {
            let by = match state {
                State::Runnable(Queued::Woken { by: Some(by), .. }) => Some(&*by.thread),
                _ => None,
            };
            self.wake(cx, key, by);
        }
        self.advance(key, ts);
        let spent = match state {
            State::Running { .. } => Spent::Running(None),
            State::Runnable(_) => Spent::Waiting(self.usual.queued.clone()),
            State::Sleeping(_) | State::Uninterruptible(_) => {
                Spent::Waiting(self.fall_asleep(cx, thread))
            }
            State::Stopped => Spent::Waiting(Wait::plain(Doing::Unknown, On::Words("ptrace"))),
            State::Unknown | State::Ended => Spent::Unseen(None),
        };
        let track = &mut self.threads[key];
        if state.blocked_on().is_none() {
            track.sleep.take_if(|sleep| sleep.call.is_none());
            // If a stack was taken for this time away, it is not that of the next sleep.
            track.next_stack = None;
        }
        track.spent = spent;
    }

    pub(super) fn fall_asleep(&mut self, cx: &Context<'_>, thread: &Rc<Thread>) -> Rc<Wait> {
        let (track, call) = (&mut self.threads[thread.key], cx.core.calls.current(thread));
        let (is_between_tasks, next_stack) = (track.current == track.own, track.next_stack.take());
        let sleep = track.sleep.get_or_insert_with(|| {
            let step = Step::asleep_in(cx.core, thread, call);
            let label = call
                .and_then(|call| if let About::Wait(it) = &call.about { Some(it) } else { None });
            Sleep {
                is_parked: track.is_in_runtime && is_between_tasks && step.may_be_parking(),
                wait: Rc::new(Wait {
                    step: step.into(),
                    stack: Default::default(),
                    is_countable: true,
                }),
                began: call.map_or(cx.ts, |call| call.entered),
                was_found: call.is_some_and(|call| call.was_found),
                call: call.map(|call| call.nr),
                args: call.map_or([0; 6], |call| call.args),
                fd: call
                    .and_then(|call| descriptors::awaited(call.nr, call.args, call.entry.view())),
                joined: label.and_then(|label| label.target.clone()),
                cpu_before: self.processes[thread.process.key].cpu,
                before_wake: None,
                tick: None,
                is_broken_off: false,
            }
        });
        sleep.before_wake = None;
        next_stack.into_iter().for_each(|stack| drop(sleep.wait.stack.set(stack)));
        (track.last_task, track.last_request) = (None, None);
        if sleep.is_parked {
            self.actors[track.own].park(&sleep.wait);
        }
        sleep.wait.clone()
    }

    /// The thread has entered a runtime before it was found asleep, as a census now shows.
    pub(super) fn found_parked(&mut self, key: ThreadKey) {
        let track = &mut self.threads[key];
        (track.is_in_runtime, track.has_blocked_on) = (true, true);
        if track.current == track.own
            && track.open_sleep().is_some_and(|sleep| sleep.before_wake.is_none())
            && let Some(sleep) =
                track.sleep.as_mut().filter(|it| it.wait.step.borrow().may_be_parking())
        {
            sleep.is_parked = true;
            self.actors[track.own].park(&sleep.wait);
        }
    }

    fn wake(&mut self, cx: &Context<'_>, key: ThreadKey, by: Option<&Thread>) {
        let by = by.filter(|by| by.key != key && self.threads.contains_key(by.key));
        let track = &mut self.threads[key];
        let Some(sleep) = &mut track.sleep else { return };
        // A parked thread goes on once its call returns, since a kill would wake it too.
        if sleep.is_parked {
            sleep.before_wake = Some(self.actors[track.own].path.clone());
            let waker = by.map(|by| &self.threads[by.key]);
            let task =
                waker.and_then(|it| it.last_task.or((it.current != it.own).then_some(it.current)));
            self.threads[key].last_task = task;
            return;
        }
        sleep.before_wake = Some(self.actors[track.current].path.clone());
        if let Some(by) = by {
            let baton = self.baton_of(by, cx.ts);
            self.take_over(key, &baton);
        }
    }

    fn take_over(&mut self, key: ThreadKey, Baton { path, ticks, is_idle }: &Baton) {
        let track = &mut self.threads[key];
        let Some(sleep) = &mut track.sleep else { return };
        sleep.tick = (ticks.count >= TICKS_OF_A_TICKER).then_some(ticks.last);
        // Whoever holds a lock just then, or looks up from a periodic sleep, has not been needed before.
        let is_by_chance = *is_idle
            || sleep.wait.doing() == Doing::Lock
            || sleep.tick.is_some_and(|tick| tick <= sleep.began);
        let actor = &mut self.actors[track.current];
        actor.path.follow(path, if is_by_chance { sleep.began } else { 0 });
        actor.bound();
    }

    fn baton_of(&mut self, waker: &Thread, ts: Nanos) -> Baton {
        let track = &self.threads[waker.key];
        let is_between_tasks = track.current == track.own && track.last_task.is_none();
        let is_worker = self.actors[track.own].parked.is_some() && !track.has_blocked_on;
        let (ticks, is_idle) = (track.ticks, is_worker && is_between_tasks);
        Baton { path: self.path_of_waker(waker, ts), ticks, is_idle }
    }

    pub(super) fn path_of_waker(&mut self, waker: &Thread, ts: Nanos) -> Path {
        if let Some(mut path) = self.processes[waker.process.key].last_path.clone() {
            path.extend(ts, Some(Party::Thread(waker.tid())), Spent::Waiting(Wait::exit()));
            return path;
        }
        self.advance(waker.key, ts);
        let track = &self.threads[waker.key];
        // A task's joiner is woken just after the runtime has left that task.
        let task = track.last_task.filter(|_| track.current == track.own);
        let actor =
            task.and_then(|task| self.actors.get(task)).unwrap_or(&self.actors[track.current]);
        let mut path = actor.path.clone();
        path.extend(ts, Some(actor.party), Spent::Running(None));
        path
    }

    pub(super) fn hand_off(&mut self, to: Handoff, waker: &Thread, ts: Nanos) {
        if self.handoffs.len() >= MAX_HANDOFFS {
            self.handoffs.clear();
        }
        let baton = self.baton_of(waker, ts);
        self.handoffs.insert(to, baton);
    }

    /// The thread is running its own code again, whatever was torn from it before.
    #[inline]
    pub(super) fn goes_on(&mut self, cx: &Context<'_>, thread: &Rc<Thread>) {
        if self.threads[thread.key].sleep.as_ref().is_some_and(|sleep| sleep.is_broken_off) {
            self.end_sleep(cx, thread);
            self.threads[thread.key].spent =
                if self.sees_switches { Spent::Running(None) } else { Spent::Unseen(None) };
        }
    }

    fn resume(&mut self, cx: &Context<'_>, key: ThreadKey) {
        let track = &mut self.threads[key];
        let (current, waker) = (track.current, track.last_task.take());
        if self.actors[current].thread.is_none() {
            self.end_suspension(cx.core, current, cx.ts, waker);
            self.actors[current].thread = Some(key);
        }
        self.advance(key, cx.ts);
    }

    pub(super) fn end_call(
        &mut self,
        cx: &Context<'_>,
        thread: &Rc<Thread>,
        call: Option<&OpenCall>,
        end: CallEnd<'_>,
    ) {
        let track = &mut self.threads[thread.key];
        let Some(sleep) = track.sleep.as_mut().filter(|sleep| !sleep.is_broken_off) else { return };
        let own_stack = call.and_then(|call| call.backtrace.clone());
        own_stack.into_iter().for_each(|stack| drop(sleep.wait.stack.set((stack, 1))));
        let outcome = end.outcome();
        let is_torn =
            matches!(outcome, None | Some(Outcome::Restart(_) | Outcome::Error(libc::EINTR)));
        if call.is_some() && (is_torn || cx.core.signals.may_be_dying(&thread.process, cx.ts)) {
            (sleep.is_broken_off, track.spent) = (true, Spent::Waiting(sleep.wait.clone()));
            return;
        }
        let has_timed_out = match (end, call.map(|call| call.nr)) {
            (CallEnd::Returned(0, _), Some(call)) => descriptors::is_poll(call),
            _ => outcome == Some(Outcome::Error(libc::ETIMEDOUT)),
        };
        let has_timed_out = match sleep.wait.doing() {
            // A call that has slept fails like this only when the socket's own timeout runs out.
            Doing::Socket => {
                outcome == Some(Outcome::Error(libc::EAGAIN))
                    && self.sees_switches
                    && !sleep.wait.is_for_clients()
            }
            _ => has_timed_out,
        };
        if has_timed_out && !sleep.is_parked {
            sleep.wait.step.borrow_mut().doing = Doing::Timer;
        }
        self.end_sleep(cx, thread);
    }

    fn end_sleep(&mut self, cx: &Context<'_>, thread: &Thread) {
        if !self.sees_wakes
            && let Some(baton) = self.baton_for(thread)
        {
            self.take_over(thread.key, &baton);
        }
        let track = &mut self.threads[thread.key];
        let Some(sleep) = track.sleep.take() else { return };
        if sleep.wait.is_for_clients() && sleep.wait.backtrace().is_some() {
            track.last_wait_for_client = Some(sleep.wait.clone());
        }
        let tick = if sleep.is_timed() { Some(sleep.began) } else { sleep.tick };
        let count = track.ticks.count.saturating_add(1);
        track.ticks = tick.map_or_else(Ticks::default, |last| Ticks { count, last });
        self.resume(cx, thread.key);
        let track = &mut self.threads[thread.key];
        if matches!(&track.spent, Spent::Waiting(it) if Rc::ptr_eq(it, &sleep.wait)) {
            track.spent = Spent::Unseen(None);
        }
    }

    fn baton_for(&self, thread: &Thread) -> Option<Baton> {
        let sleep = self.threads[thread.key].sleep.as_ref();
        let sleep = sleep.filter(|sleep| !sleep.is_parked && !sleep.is_timed())?;
        let from = match (&sleep.joined, sleep.call?) {
            (Some(joined), _) => Handoff::Thread(joined.key),
            (_, nr::FUTEX) => Handoff::Futex(thread.process.key, sleep.args[0]),
            (_, nr::WAIT4 | nr::WAITID) => Handoff::ChildOf(thread.process.key),
            _ => return None,
        };
        self.handoffs.get(&from).filter(|baton| baton.path.end >= sleep.began).cloned()
    }

    /// With an `id` of zero, the thread is in no task.
    pub(super) fn enter_task(&mut self, core: &Core, ts: Nanos, thread: &Thread, id: TaskId) {
        let key = thread.key;
        let next = self.task(thread.process.key, id, ts).unwrap_or(self.threads[key].own);
        let left = self.threads[key].current;
        if next == left {
            return;
        }
        self.advance(key, ts);
        self.actors[left].thread.take_if(|thread| *thread == key);
        // Its last thread has had no event since it left, and so has not said that it has.
        if let Some(other) = self.actors[next].thread.take().filter(|&other| other != key) {
            let other = &mut self.threads[other];
            other.current = other.own;
        }
        self.end_suspension(core, next, ts, None);
        let track = &mut self.threads[key];
        track.last_task = (next == track.own).then_some(left);
        (track.current, self.actors[next].thread) = (next, Some(key));
        self.select_by_endpoint(core, thread);
    }

    pub(super) fn sample(
        &mut self,
        cx: &Context<'_>,
        thread: &Rc<Thread>,
        stack: &Rc<Backtrace>,
        sample: Sample,
    ) {
        let (key, weighed) = (thread.key, (stack.clone(), sample.weight.into()));
        let step = match (sample.kind, sample.call) {
            (SampleKind::User, _) => Step::new(Doing::Cpu, On::Nothing),
            (SampleKind::Kernel, Some(call)) => Step::new(Doing::Kernel, On::Call(call)),
            (SampleKind::Kernel, None) => Step::new(Doing::Kernel, On::Words("page faults")),
            (SampleKind::Interrupt, _) => Step::new(Doing::Kernel, On::Words("interrupts")),
            (SampleKind::OffCpu, _) => return self.threads[key].next_stack = Some(weighed),
            (SampleKind::Call | SampleKind::Asleep, _) => {
                let track = &mut self.threads[key];
                // Every futex wait has a stack of its own, so a sample stands for no other.
                let has_own =
                    cx.core.calls.current(thread).is_some_and(|call| call.backtrace.is_some());
                let wait = track.fork.take().or_else(|| Some(track.sleep.as_ref()?.wait.clone()));
                let _ =
                    wait.map(|it| it.stack.set(if has_own { (stack.clone(), 1) } else { weighed }));
                return;
            }
            (SampleKind::Touch(_), _) => return,
        };
        if sample.kind == SampleKind::User {
            self.goes_on(cx, thread);
        }
        let (member, time) =
            (&mut self.processes[thread.process.key], self.period.saturating_mul(weighed.1));
        (member.cpu, member.last_sampled) = (member.cpu.saturating_add(time), Some(key));
        let step = member.title.clone().map_or(step, |it| Step::new(Doing::Cpu, On::Other(it)));
        let sample = Rc::new(CpuSample { step, stack: stack.clone(), time });
        if thread.is_counted() {
            self.phases.add(cx.ts, &sample);
        }
        let track = &mut self.threads[key];
        track.next_stack = None;
        let actor: &mut Actor = &mut self.actors[track.current];
        match track.spent {
            _ if actor.thread != Some(key) => {}
            Spent::Running(_) => actor.spend(cx.ts, Spent::Running(Some(sample))),
            Spent::Unseen(_) => actor.spend(cx.ts, Spent::Unseen(Some(sample))),
            Spent::Waiting(_) | Spent::Sum(_) => {}
        }
    }

    /// Without switches, a call that can block is taken to do so from its entry.
    pub(super) fn enter_call_blindly(&mut self, cx: &Context<'_>, thread: &Rc<Thread>) {
        let step = Step::asleep_in(cx.core, thread, cx.core.calls.current(thread));
        if step.doing != Doing::Unknown || step.may_be_parking() {
            self.advance(thread.key, cx.ts);
            self.threads[thread.key].spent = Spent::Waiting(self.fall_asleep(cx, thread));
        }
    }
}
