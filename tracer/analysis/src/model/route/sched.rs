//! Switches and wake-ups, which need to know what their thread is waiting for.

use tracer_record::{Clocks, NextThread, Record, SwitchReason, Tid};

use super::lifecycle::{self, thread_of};
use super::{Router, samples};
use crate::model::about::About;
use crate::model::sched::SwitchOut;
use crate::model::state::Rival;

/// One Record may make several changes, such as an arrival that was not reported and then a departure.
#[inline]
pub fn announce_changes(router: &mut Router) {
    if router.core.sched.changes.is_empty() {
        return;
    }
    let mut changes = std::mem::take(&mut router.core.sched.changes);
    for (ts, thread, state) in changes.drain(..) {
        announce!(router, ts, state_changed(&thread, &state));
    }
    router.core.sched.changes = changes;
}

pub fn switch_out(
    router: &mut Router,
    record: &Record<'_>,
    cpu: u16,
    reason: SwitchReason,
    next: Option<NextThread>,
    clocks: Option<Clocks>,
) {
    announce!(router, record.ts, cpu_vacated(cpu, next.and_then(|next| next.name)));
    let is_last = reason == SwitchReason::Exited;
    // A leader that an exec has replaced makes its last switch under the other thread's tid.
    if is_last && !router.core.threads.get(record.tid).is_some_and(|thread| thread.has_ended()) {
        // Or else its end was lost, and this is the last that will be heard of it.
        if let Some(thread) = router.core.threads.get(record.tid).cloned()
            && router.trace.has_lost_vital
            && !router.core.calls.open(&thread).is_some_and(|call| call.is_exec())
        {
            lifecycle::remove(router, record.ts, &thread);
        }
        return;
    }
    let next = match next {
        Some(next) if reason == SwitchReason::Preempted => {
            match router.core.threads.get(next.tid) {
                Some(thread) => Some(Rival::Traced(thread.clone())),
                None => next.name.map(Rival::Untraced),
            }
        }
        _ => None,
    };
    let thread = thread_of(router, record);
    let blocker = match reason {
        SwitchReason::Blocked | SwitchReason::Uninterruptible => {
            router.core.fell_asleep(&thread);
            router.core.calls.blocker(&thread)
        }
        _ => About::Nothing,
    };
    let backtrace = router.core.stacks.take(record.tid);
    let switch = SwitchOut { cpu, reason, next, clocks, blocker, backtrace };
    router.core.sched.switch_out(record.ts, &thread, switch, &mut router.events);
    announce!(router, record.ts, switched_out(&thread, reason, clocks));
    if reason == SwitchReason::Preempted
        && router.core.wants_causes()
        && router.core.calls.current(&thread).is_none()
    {
        router.core.causes.preempted(record.ts, &thread);
    }
    if is_last {
        lifecycle::remove(router, record.ts, &thread);
    }
}

pub fn switch_in(router: &mut Router, record: &Record<'_>, cpu: u16) {
    let (ts, thread) = (record.ts, thread_of(router, record));
    router.core.sched.switch_in(ts, &thread, cpu, &mut router.events);
    announce!(router, ts, switched_in(&thread, cpu));
    router.core.causes.back_on_cpu(ts, &thread, router.core.calls.current(&thread).is_some());
    samples::leave_fiber(router, &thread);
}

pub fn wake(router: &mut Router, record: &Record<'_>, by: Option<Tid>, cpu: u16) {
    let thread = thread_of(router, record);
    let waker = router.core.threads.who(by);
    let waking = waker.as_ref().map(|waker| &waker.thread);
    router.core.locks.woken(record.ts, &thread, waking);
    router.core.woken(record.ts, &thread, waking);
    let blocker = || router.core.calls.blocker(&thread);
    router.core.sched.wake(record.ts, &thread, (waker, cpu), blocker, &mut router.events);
}
