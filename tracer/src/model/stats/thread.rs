//! Totals for one thread.

use std::cell::RefCell;
use std::rc::Rc;

use super::{Tally, TraceStats, Waits};
use crate::model::calls::OpenCall;
use crate::model::memory::roles::main_stack;
use crate::model::memory::{Memory, Place, Purpose, ThreadMemory, len};
use crate::model::sched::{Cause, State};
use crate::model::snapshot::{Overflow, StackKind, WaitSnapshot};
use crate::model::state::{Process, World};
use crate::model::{About, Backtrace, Rival, Role, Thread};
use crate::record::{Clocks, Nanos, SwitchReason, Sysno};
use crate::syscall::{Outcome, nr};

/// A stack pointer further than this from a guard did not overflow into it: some other pointer strayed.
const LARGEST_FRAME: u64 = 1 << 20;

#[derive(Clone, Default)]
pub struct Times {
    pub running: Nanos,
    pub runnable: Nanos,
    /// With the number of sleeps.
    pub blocked: Vec<(Cause, u64, Nanos)>,
}

impl Times {
    pub fn add(&mut self, state: State, time: Nanos) {
        let sum = match state {
            State::Running => &mut self.running,
            State::Runnable => &mut self.runnable,
            State::Observed | State::Unknown | State::Ended => return,
            State::Blocked(cause) => {
                let index =
                    self.blocked.iter().position(|&(known, ..)| known == cause).unwrap_or_else(
                        || {
                            self.blocked.push((cause, 0, 0));
                            self.blocked.len() - 1
                        },
                    );
                let (_, sleeps, sum) = &mut self.blocked[index];
                *sleeps += 1;
                sum
            }
        };
        *sum = sum.saturating_add(time);
    }
}

fn minus(a: Clocks, b: Clocks) -> Clocks {
    Clocks {
        running: a.running.wrapping_sub(b.running),
        runnable: a.runnable.wrapping_sub(b.runnable),
    }
}

#[derive(Default)]
pub struct ThreadStats {
    pub began: Nanos,
    pub ended: Option<Nanos>,
    /// It is older than the trace, so the kernel's counters for it did not start with ours.
    pub was_found: bool,
    /// It called `exit`, rather than going down with its process.
    pub left_by_itself: bool,
    /// When its parent entered the clone, until it first runs.
    pub spawned_at: Option<Nanos>,
    pub spawn_latency: Option<Nanos>,

    pub times: Times,
    /// What to add, wrapping, to our running and runnable times to get the kernel's at its latest switch.
    correction: Clocks,
    /// What the kernel's clocks showed when we began to count.
    pub clock_base: Option<Clocks>,
    pub voluntary: u64,
    pub involuntary: u64,
    pub migrations: u64,
    pub cpus: Vec<u16>,
    pub waits: Waits,
    pub woken_by: Tally,
    pub preempted_by: Tally,
    pub calls: u64,
    pub call_time: Nanos,

    /// What a signal broke off, until the thread does something else. If the signal kills, this is how it hung.
    pub interrupted: Option<WaitSnapshot>,
    /// That wait succeeded, and counts only if the thread goes on to die.
    pub was_let_go: bool,
    pub overflow: Option<Overflow>,
    /// The handler of that fault has returned.
    pub survived: bool,
}

impl ThreadStats {
    pub fn new(ts: Nanos) -> Self {
        Self { began: ts, ..Self::default() }
    }

    #[inline]
    pub fn carries_on(&mut self, nr: Sysno, sp: u64, own: &ThreadMemory) {
        self.left_by_itself = nr == nr::EXIT;
        if self.interrupted.is_some() {
            self.interrupted = None;
        }
        if let Some(overflow) = &self.overflow {
            let is_in_handler = own.alt_stack.as_ref().is_some_and(|alt| alt.block.contains(&sp));
            let has_jumped_out = overflow.frames.contains(&sp) && !is_in_handler;
            // A handler that cannot help returns, and the fault comes again before any other call.
            if std::mem::replace(&mut self.survived, nr == nr::RT_SIGRETURN) || has_jumped_out {
                self.overflow = None;
            }
        }
    }

    pub fn count_time(&mut self, trace: &mut TraceStats, state: State, time: Nanos) {
        self.times.add(state, time);
        for waits in [&mut self.waits, &mut trace.waits] {
            match state {
                State::Running => waits.time_slice.add(time),
                State::Runnable => waits.run_queue.add(time),
                _ => {}
            }
        }
    }

    pub fn count_switch(
        &mut self,
        reason: SwitchReason,
        next: Option<&Rival>,
        clocks: Option<Clocks>,
    ) {
        match reason {
            SwitchReason::Preempted => {
                self.involuntary += 1;
                self.preempted_by.add(next);
            }
            SwitchReason::Blocked => self.voluntary += 1,
            SwitchReason::Exited | SwitchReason::Observed => {}
        }
        if let Some(clocks) = clocks {
            let ours = Clocks { running: self.times.running, runnable: self.times.runnable };
            let base = *self.clock_base.get_or_insert(minus(clocks, ours));
            self.correction = minus(minus(clocks, base), ours);
        }
    }

    /// Running and runnable time as `schedstat` has it. Switch times alone would also count what a
    /// hypervisor stole, and the moment between a wake-up and the queue.
    pub fn clocks(&self, times: &Times) -> Clocks {
        Clocks {
            running: times.running.wrapping_add(self.correction.running),
            runnable: times.runnable.wrapping_add(self.correction.runnable),
        }
    }

    pub fn count_arrival(&mut self, world: &mut World, ts: Nanos, from: Option<u16>, cpu: u16) {
        self.migrations += u64::from(from.is_some_and(|from| from != cpu));
        if let Err(index) = self.cpus.binary_search(&cpu) {
            self.cpus.insert(index, cpu);
        }
        if let Some(spawned) = self.spawned_at.take() {
            world.stats.spawn_latency.add(*self.spawn_latency.insert(ts.saturating_sub(spawned)));
        }
    }

    pub fn count_wake(
        &mut self,
        world: &mut World,
        thread: &Thread,
        call: Option<&OpenCall>,
        waker: Option<&Rc<Thread>>,
    ) {
        self.woken_by.add_thread(waker);
        if let Some((_, label)) = call.and_then(OpenCall::futex_wait) {
            world.stats.locks.of(thread.pid, label).wakers.add_thread(waker);
        }
    }

    #[inline]
    pub fn count_call(
        &mut self,
        world: &mut World,
        thread: &Rc<Thread>,
        process: &RefCell<Process>,
        call: &OpenCall,
        ts: Nanos,
        outcome: Option<Outcome>,
    ) {
        let is_known = !call.is_in_doubt(world.epoch);
        let time =
            if is_known { ts.saturating_sub(call.entered.max(world.wants.since)) } else { 0 };
        (self.calls, self.call_time) = (self.calls + 1, self.call_time.saturating_add(time));
        world.stats.count_call(call.nr, time, matches!(outcome, Some(Outcome::Error(_))));
        let was_broken_off =
            matches!(outcome, None | Some(Outcome::Restart(_) | Outcome::Error(libc::EINTR)));
        // A join succeeds if the signal that kills both threads gets to the other one first.
        let may_be_last =
            was_broken_off || (call.wait.is_some() && process.borrow().may_be_dying(ts));
        if may_be_last && is_known && !matches!(call.nr, nr::EXIT | nr::EXIT_GROUP) {
            self.interrupted =
                Some(WaitSnapshot::of(call, ts, &process.borrow().image.borrow().futexes));
            self.was_let_go = !was_broken_off;
        }
        match (&call.about, outcome) {
            (About::Wait(label), _) if is_known => {
                world.stats.locks.count_wait(thread, label, time);
                for waits in [&mut self.waits, &mut world.stats.waits] {
                    match label.role {
                        Role::Mutex => waits.mutex.add(time),
                        Role::Condvar => waits.condvar.add(time),
                        _ => {}
                    }
                }
            }
            (About::Spawn(spawn), Some(_)) if spawn.is_thread() => world.stats.spawn_call.add(time),
            (_, Some(Outcome::Error(errno @ (libc::EAGAIN | libc::ENOMEM)))) => {
                process.borrow_mut().stats.count_refusal(call, errno)
            }
            _ => {}
        }
    }

    pub fn hit_guard(
        &mut self,
        ts: Nanos,
        addr: u64,
        sp: u64,
        place: &Place,
        backtrace: Option<&Backtrace>,
        memory: &Memory,
    ) {
        self.survived = false;
        let region = place.region();
        let (kind, stack, reused) = match region.purpose {
            Purpose::Stack { reused, .. } => (StackKind::Thread, Some(region.usable()), reused),
            Purpose::MainStack => (StackKind::Main, main_stack::reach(memory), None),
            Purpose::FiberStack { .. } => (StackKind::Fiber, Some(region.usable()), None),
            _ => (StackKind::AltStack, Some(region.usable()), None),
        };
        let Some(stack) = stack.filter(|stack| sp.abs_diff(addr) < LARGEST_FRAME && sp < stack.end)
        else {
            return;
        };
        let function = backtrace
            .and_then(|backtrace| backtrace.site().or_else(|| backtrace.innermost()))
            .map(|site| site.to_string());
        self.overflow = Some(Overflow {
            at_ns: ts,
            addr: addr.into(),
            kind,
            stack_bytes: len(&stack),
            reused,
            function,
            frames: sp..stack.end,
        });
    }
}
