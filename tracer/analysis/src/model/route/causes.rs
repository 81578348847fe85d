//! Holders and the causes of waits, which need to know the call that each thread is in.

use std::rc::Rc;

use tracer_record::{Inspection, Nanos, Tid};
use tracer_syscall::Outcome;

use crate::model::about::About;
use crate::model::calls::OpenCall;
use crate::model::causes::Action;
use crate::model::inspection::KeptInspection;
use crate::model::locks::FutexLabel;
use crate::model::part::Core;
use crate::model::role::Role;
use crate::model::thread::Thread;

impl Core {
    /// Totals have holders, timelines have chains, and a profile tells a pool's lock by its holders.
    #[inline]
    pub(super) fn wants_causes(&self) -> bool {
        self.wants.statistics || self.wants.transitions || self.wants.samples
    }

    #[inline]
    pub(super) fn begin_cause(&mut self, ts: Nanos, thread: &Rc<Thread>, about: &About) {
        if !self.wants_causes() {
            return;
        }
        self.causes.call_entered(thread, self.sched.off_cpu(thread, ts).queued);
        match about {
            About::Wait(label) => self.causes.begin_wait(ts, thread, label),
            About::Wake(label) => self.causes.release(ts, thread, label),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn end_cause(&mut self, ts: Nanos, thread: &Rc<Thread>, outcome: Option<Outcome>) {
        if self.wants_causes()
            && let Some(call) = self.calls.open_mut(thread)
            && !call.is_in_doubt()
        {
            if let About::Wake(label) = &call.about
                && let Some(hold) = self.causes.take_hold(thread)
            {
                self.locks.count_hold(thread, label, hold);
            }
            let has_succeeded = matches!(outcome, Some(Outcome::Value(_)));
            let queued = self.sched.off_cpu(thread, ts).queued;
            call.because = self.causes.call_ended(ts, thread, call, has_succeeded, queued);
        }
    }

    /// Whether the call waits for a lock whose holders have mostly been waiting for work.
    pub(crate) fn is_queued_for_work(&self, ts: Nanos, thread: &Thread, call: &OpenCall) -> bool {
        /// A holder is inspected only once it has been blocked for this long.
        const UNTIL_INSPECTED: Nanos = 100_000_000;
        let About::Wait(label) = &call.about else { return false };
        let waited = ts.saturating_sub(call.entered);
        // The hold that goes on is not among those that have been counted.
        let present_hold = || {
            let others = self.threads.iter().filter(|other| other.pid == thread.pid);
            let calls = others.filter_map(|other| self.calls.current(other));
            let mut idle = calls.filter(|other| is_idle_holder(other, label));
            idle.next().map_or(0, |holder| ts.saturating_sub(holder.entered))
        };
        let counted = self.causes.time_behind_idle_holders(thread);
        counted > waited / 2
            || (waited >= UNTIL_INSPECTED && counted.saturating_add(present_hold()) > waited / 2)
    }

    /// The kernel puts a waiter to sleep only while the word says that the lock is held.
    #[inline]
    pub(super) fn fell_asleep(&mut self, thread: &Thread) {
        // Where switches are added up, not every release is seen, and the word of a parking_lot waiter is its own.
        if let Some(OpenCall { about: About::Wait(label), args, .. }) = self.calls.current(thread)
            && args[0] == label.lock.addr
            && self.visibility.every_switch
        {
            self.causes.found_held(thread);
        }
    }

    #[inline]
    pub(super) fn woken(&mut self, ts: Nanos, thread: &Thread, waker: Option<&Rc<Thread>>) {
        if self.wants_causes()
            && let Some((waker, call)) = waker.zip(self.calls.current(thread))
        {
            self.causes.woken(ts, thread, waker, call.entered);
        }
    }

    /// It is of a thread that is known to be in a call, and so introduces none.
    pub(super) fn inspected(&mut self, tid: Tid, inspection: &Inspection) {
        let Some(call) = self.threads.get(tid).and_then(|thread| self.calls.open_mut(thread))
        else {
            return;
        };
        let doing = Action::of_call(call.nr, &call.about).describe();
        call.inspection =
            Some(Box::new(KeptInspection::new(inspection, doing, |id| self.stacks.get(id))));
    }
}

/// Whether `call` waits for work with the lock of `wanted` held. Where no inspection shows that, it
/// does so on a channel at the very site that takes the lock.
fn is_idle_holder(call: &OpenCall, wanted: &FutexLabel) -> bool {
    let wait = if let About::Wait(label) = &call.about { Some(label) } else { None };
    let inspected = call.inspection.as_ref().map(|kept| &kept.described);
    let holds_it = inspected.is_some_and(|inspected| {
        inspected.doing.is_idle()
            && inspected.holds.iter().any(|(release, _)| release.addr == wanted.lock.addr)
    });
    let site = |label: &FutexLabel| {
        let stack = label.backtrace.as_ref()?;
        stack.site_hash().filter(|_| stack.site().is_some_and(|site| site.0.is_named()))
    };
    let is_beside = wait.is_some_and(|wait| {
        wait.role == Role::Channel && site(wait).is_some() && site(wait) == site(wanted)
    });
    (holds_it && !wait.is_some_and(FutexLabel::may_be_condvar)) || is_beside
}
