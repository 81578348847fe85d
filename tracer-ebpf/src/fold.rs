//! Under `--light`, a thread's frequent short switches are added up in the kernel, and not sent.
//!
//! When a thread leaves its CPU, nobody knows yet for how long. So the probes go by the place where it
//! stops: at a rare one the switch is sent, with a stack, and at a frequent one only now and then.
//! The others are *folded* into the thread's [`Fold`], which also keeps its present state. Once a
//! state has lasted for [`LONG`], the fold is sent, dated when that state began, and the thread's
//! switches are sent again.
//!
//! ```text
//! thread:    run  nap  run  nap  run  nap  run  long sleep ......  run
//! sent:          Switch                         (Unfolded) <------ Wake, Switch
//! ```
//!
//! A sleep that never ends would never be sent, so the tracer also looks at the folds itself.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::wire::{Body, Ids, Kind, Number, OTHER_REGISTERS, Registers};

pub const LONG: u64 = 1_000_000;
/// Threads whose tids collide share a fold. While one has it, the others' switches are all sent.
pub const FOLDS: u32 = 4096;

/// The first two cache lines are all that a wake-up and an arrival touch.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct Fold {
    /// When the present state began. It is written before the rest, so that a reader can tell a torn copy.
    pub since: u64,
    /// The global tid of the thread whose switches are being folded, or zero.
    pub owner: u32,
    /// [`Fold::RUNNING`], or why it has left its CPU, as in a `Switch`.
    pub state: u32,
    /// Its latest wake-up, which may be older than `since`.
    pub woken: u64,
    pub cpu: u64,
    /// Up to `since`.
    pub totals: Totals,
    pub ids: Ids,

    /// The rest is of its latest departure from a CPU: the scheduler's clocks, as in a `Switch`.
    pub running: u64,
    pub runnable: u64,
    /// Who has preempted it. The name is of a task that is not traced.
    pub next: Ids,
    pub next_name: [u8; 16],
    /// [`Fold::NO_RUNTIME`], or as in an `InTask`.
    pub task: u64,
    pub is_async: u64,
    pub number: Number,
    pub args: [u64; 6],
    pub registers: Registers,
    pub saved: [u64; OTHER_REGISTERS],
    /// To the end of a cache line.
    pub padding: [u64; 12 - OTHER_REGISTERS],
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct Totals {
    pub running: u64,
    pub queued: u64,
    pub blocked: u64,
    pub sleeps: u32,
    pub preemptions: u32,
    pub migrations: u64,
}

const _: () = assert!(size_of::<Fold>().is_multiple_of(64));

impl Body for Fold {
    const KIND: Kind = Kind::Unfolded;
}

impl Fold {
    pub const RUNNING: u32 = u32::MAX;
    pub const PREEMPTED: u32 = 0;
    pub const NO_RUNTIME: u64 = u64::MAX;

    #[inline(always)]
    pub fn is_long(&self, now: u64) -> bool {
        now.saturating_sub(self.since) >= LONG
    }

    #[inline(always)]
    pub fn is_asleep(&self) -> bool {
        self.state != Self::RUNNING && self.state != Self::PREEMPTED
    }

    /// The thread leaves its CPU, for the reason in `state`.
    #[inline(always)]
    pub fn leave(&mut self, now: u64, state: u32) {
        let began = self.change_state(now);
        self.totals.running += now.saturating_sub(began);
        self.state = state;
    }

    #[inline(always)]
    pub fn arrive(&mut self, now: u64, cpu: u64) {
        let left = self.change_state(now);
        // A wake-up can overtake the switch that puts its thread to sleep.
        let queued = if self.is_asleep() { self.woken.max(left).min(now) } else { left };
        self.totals.blocked += queued.saturating_sub(left);
        self.totals.queued += now.saturating_sub(queued);
        self.totals.sleeps += u32::from(self.is_asleep());
        self.totals.preemptions += u32::from(self.state == Self::PREEMPTED);
        self.totals.migrations += u64::from(cpu != self.cpu);
        self.cpu = cpu;
        self.state = Self::RUNNING;
    }

    /// Some kernels report no switch from certain tasks, so a thread may leave a CPU that it was not
    /// seen to take. `running` is the scheduler's clock for it, which says when it did.
    #[inline(always)]
    pub fn make_up_for_unseen_arrival(&mut self, now: u64, running: u64, cpu: u64) {
        if self.state != Self::RUNNING {
            let ran = running.saturating_sub(self.running);
            self.arrive(now.saturating_sub(ran).max(self.since), cpu);
        }
    }

    /// Returns when the last one began.
    #[inline(always)]
    fn change_state(&mut self, now: u64) -> u64 {
        let before = self.since;
        // SAFETY: a mutable reference is valid for writes.
        unsafe { core::ptr::write_volatile(&mut self.since, now) };
        before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_nanosecond_is_counted_once() {
        const ASLEEP: u32 = 1;
        let mut fold = Fold { state: Fold::RUNNING, ..Fold::default() };
        fold.leave(10, ASLEEP);
        fold.woken = 40;
        fold.arrive(45, 1);
        fold.leave(50, Fold::PREEMPTED);
        fold.arrive(70, 1);
        fold.woken = 79;
        fold.leave(80, ASLEEP);
        fold.arrive(83, 0);
        let Totals { running, queued, blocked, sleeps, preemptions, migrations } = fold.totals;
        assert_eq!((running, queued, blocked), (25, 28, 30));
        assert_eq!((sleeps, preemptions, migrations), (2, 1, 2));
    }

    #[test]
    fn a_preemption_counts_though_its_end_was_not_reported() {
        let mut fold = Fold { state: Fold::RUNNING, running: 1000, ..Fold::default() };
        fold.make_up_for_unseen_arrival(10, 1000, 0);
        fold.leave(10, Fold::PREEMPTED);
        fold.make_up_for_unseen_arrival(50, 1015, 0);
        fold.leave(50, Fold::PREEMPTED);
        let Totals { running, queued, preemptions, .. } = fold.totals;
        assert_eq!((running, queued, preemptions), (25, 25, 1));
    }
}
