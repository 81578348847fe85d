//! Holders and the causes of waits, which need to know the call that each thread is in.

use std::rc::Rc;

use super::Parts;
use crate::model::about::About;
use crate::model::causes::Action;
use crate::model::inspection::KeptInspection;
use crate::model::thread::Thread;
use crate::record::{Inspection, Nanos, Tid};
use crate::syscall::Outcome;

impl Parts {
    /// Totals have holders, and timelines have chains.
    #[inline]
    pub(super) fn wants_causes(&self) -> bool {
        self.wants.statistics || self.wants.transitions
    }
}

#[inline]
pub fn call_entered(parts: &mut Parts, ts: Nanos, thread: &Rc<Thread>, about: &About) {
    match about {
        About::Wait(label) if parts.wants_causes() => parts.causes.begin_wait(ts, thread, label),
        About::Wake(label) if parts.wants_causes() => parts.causes.release(ts, thread, label),
        _ => {}
    }
}

#[inline]
pub fn call_ended(parts: &mut Parts, ts: Nanos, thread: &Rc<Thread>, outcome: Option<Outcome>) {
    if parts.wants_causes()
        && let Some(call) = parts.calls.open_mut(thread)
        && !call.is_in_doubt()
    {
        if let About::Wake(label) = &call.about
            && let Some(hold) = parts.causes.take_hold(thread)
        {
            parts.locks.count_hold(thread, label, hold);
        }
        let has_succeeded = matches!(outcome, Some(Outcome::Value(_)));
        call.because = parts.causes.call_ended(ts, thread, call, has_succeeded);
    }
}

#[inline]
pub fn woken(parts: &mut Parts, ts: Nanos, thread: &Thread, waker: Option<&Rc<Thread>>) {
    if parts.wants_causes()
        && let Some((waker, call)) = waker.zip(parts.calls.current(thread))
    {
        parts.causes.woken(ts, thread, waker, call.entered);
    }
}

/// It is of a thread that is known to be in a call, and so introduces none.
pub fn inspected(parts: &mut Parts, tid: Tid, inspection: &Inspection) {
    let Some(call) = parts.threads.get(tid).and_then(|thread| parts.calls.open_mut(thread)) else {
        return;
    };
    let doing = Action::of_call(call.nr, &call.about).describe();
    call.inspection =
        Some(Box::new(KeptInspection::new(inspection, doing, |id| parts.stacks.get(id))));
}
