//! Switches and wake-ups, which need to know what their thread is waiting for.

use tracer_record::{Clocks, NextThread, Record, SwitchReason, Tid};

use super::lifecycle::{self, thread_of};
use super::{Parts, causes, profile, tasks};
use crate::model::about::About;
use crate::model::sched::SwitchOut;
use crate::model::state::Rival;

pub fn switch_out(
    parts: &mut Parts,
    record: &Record<'_>,
    cpu: u16,
    reason: SwitchReason,
    next: Option<NextThread>,
    clocks: Option<Clocks>,
) {
    if parts.wants.statistics {
        parts.neighbours.left_cpu(record.ts, cpu, next.and_then(|next| next.name));
    }
    let is_last = reason == SwitchReason::Exited;
    // A leader that an exec has replaced makes its last switch under the other thread's tid.
    if is_last && !parts.threads.get(record.tid).is_some_and(|thread| thread.has_ended()) {
        // Or else its end was lost, and this is the last that will be heard of it.
        if let Some(thread) = parts.threads.get(record.tid).cloned()
            && parts.trace.has_lost_vital
            && !parts.calls.open(&thread).is_some_and(|call| call.is_exec())
        {
            lifecycle::remove(parts, record.ts, &thread);
        }
        return;
    }
    let next = match next {
        Some(next) if reason == SwitchReason::Preempted => match parts.threads.get(next.tid) {
            Some(thread) => Some(Rival::Traced(thread.clone())),
            None => next.name.map(Rival::Untraced),
        },
        _ => None,
    };
    let thread = thread_of(parts, record);
    let blocker = match reason {
        SwitchReason::Blocked | SwitchReason::Uninterruptible => {
            parts.waste.interrupt(&thread);
            causes::fell_asleep(parts, &thread);
            parts.calls.blocker(&thread)
        }
        _ => About::Nothing,
    };
    let backtrace = parts.stacks.take(record.tid);
    let switch = SwitchOut { cpu, reason, next, clocks, blocker, backtrace };
    parts.sched.switch_out(record.ts, &thread, switch, &mut parts.events);
    profile::left_cpu(parts, record.ts, &thread, clocks);
    if reason == SwitchReason::Preempted
        && parts.wants_causes()
        && parts.calls.current(&thread).is_none()
    {
        parts.causes.preempted(record.ts, &thread);
    }
    if is_last {
        lifecycle::remove(parts, record.ts, &thread);
    }
}

pub fn switch_in(parts: &mut Parts, record: &Record<'_>, cpu: u16) {
    let (ts, thread) = (record.ts, thread_of(parts, record));
    parts.sched.switch_in(ts, &thread, cpu, &mut parts.events);
    if parts.wants.statistics {
        parts.neighbours.got_cpu(ts, &thread, cpu, parts.sched.away(&thread, ts).queued);
    }
    profile::back_on_cpu(parts, ts, &thread);
    parts.causes.back_on_cpu(ts, &thread, parts.calls.current(&thread).is_some());
    tasks::leave_fiber(parts, &thread);
}

pub fn wake(parts: &mut Parts, record: &Record<'_>, by: Option<Tid>, cpu: u16) {
    let thread = thread_of(parts, record);
    let waker = parts.threads.who(by);
    let waking = waker.as_ref().map(|waker| &waker.thread);
    parts.locks.woken(record.ts, &thread, waking);
    causes::woken(parts, record.ts, &thread, waking);
    let blocker = || parts.calls.blocker(&thread);
    parts.sched.wake(record.ts, &thread, (waker, cpu), blocker, &mut parts.events);
}
