//! Async tasks and fibers, which need the scheduler's clocks, the open call and the map of memory.

use std::rc::Rc;

use tracer_record::{Fact, Nanos, Record, Sample, SampleKind, StackId};

use super::lifecycle::{process_of, thread_of};
use super::{Parts, conduct, profile};
use crate::model::about::About;
use crate::model::fibers::Glimpse;
use crate::model::memory::is_memory_call;
use crate::model::tasks::BlockedCall;
use crate::model::thread::Thread;

pub fn apply(parts: &mut Parts, record: &Record<'_>) {
    let &Record { ts, pid, tid, ref fact } = record;
    match *fact {
        Fact::Runtime(ref runtime) => {
            let process = process_of(parts, ts, pid);
            parts.tasks.add_runtime(&process, runtime);
        }
        Fact::InTask { id, is_async } => {
            // A sample may be taken just as its thread ends, so it must not introduce one.
            if let Some(thread) = parts.threads.get(tid) {
                parts.tasks.enter(ts, thread, id, is_async);
            }
        }
        Fact::TaskStep { step, id, .. } => {
            let (thread, stack) = (thread_of(parts, record), parts.stacks.take(tid));
            parts.tasks.step(ts, &thread, (step, id), stack, &mut parts.events);
        }
        Fact::StillPolling { id, length } => {
            if let Some(thread) = parts.threads.get(tid) {
                parts.tasks.still_polling(ts, thread, parts.sched.away(thread, ts), id, length);
            }
        }
        _ => learn_of_tasks(parts, record),
    }
}

fn learn_of_tasks(parts: &mut Parts, &Record { ts, pid, ref fact, .. }: &Record<'_>) {
    let executor = parts.processes.get(pid).and_then(|process| parts.tasks.executor_mut(process));
    let Some(executor) = executor else { return };
    match *fact {
        Fact::Future(ref kind) => executor.define_future(kind),
        Fact::TaskOf { id, future } => executor.name(ts, id, future),
        Fact::TaskFound(ref found) => executor.found(ts, found, |id| parts.stacks.get(id)),
        Fact::TaskGone { id } => executor.gone(id),
        Fact::Census(census) => executor.census_ended(ts, pid, census),
        _ => {}
    }
}

/// The thread is on the fiber that has `sp` in its stack, if any does, until [`leave_fiber`].
#[inline]
pub fn enter_fiber(parts: &mut Parts, thread: &Rc<Thread>, sp: u64, glimpse: Glimpse) {
    let stack = parts.memory.fiber_at(thread, sp);
    thread.set_fiber(stack);
    if let Some(stack) = stack.filter(|_| parts.wants.statistics) {
        parts.fibers.count(thread, stack, glimpse);
    }
}

/// A thread can switch stacks unseen whenever it runs its own code.
#[inline]
pub fn leave_fiber(parts: &Parts, thread: &Thread) {
    if thread.fiber().is_some() && parts.calls.current(thread).is_none() {
        thread.set_fiber(None);
    }
}

#[inline]
pub fn call_entered(parts: &mut Parts, ts: Nanos, thread: &Thread) {
    if parts.wants.statistics && thread.task_id().is_some() {
        parts.tasks.call_entered(thread, parts.sched.away(thread, ts));
    }
}

#[inline]
pub fn count_call(parts: &mut Parts, ts: Nanos, thread: &Thread, has_ended: bool) {
    if thread.task_id().is_some()
        && let Some(call) = parts.calls.current(thread)
    {
        let blocked = BlockedCall {
            cause: profile::cause_of(call),
            entered: call.entered,
            stack: call.backtrace.as_ref(),
            is_unavoidable: is_memory_call(call.nr) || matches!(call.about, About::Spawn(_)),
            has_ended,
        };
        parts.tasks.count_call(ts, thread, parts.sched.away(thread, ts), blocked);
    }
}

pub fn tick(parts: &mut Parts, ts: Nanos) {
    for thread in parts.threads.matching(|thread| thread.task_id().is_some()) {
        count_call(parts, ts, &thread, false);
    }
    parts.tasks.tick(ts);
}

/// A sample may be taken just as its thread ends, so it never introduces one.
pub fn sample(parts: &mut Parts, record: &Record<'_>, stack: StackId, sample: Sample, sp: u64) {
    let (Some(thread), Some(stack)) =
        (parts.threads.get(record.tid).cloned(), parts.stacks.get(stack))
    else {
        return;
    };
    conduct::sampled(parts, record.ts, &thread, &stack, sample);
    if let SampleKind::Touch(addr) = sample.kind {
        return conduct::touched(parts, record.ts, &thread, &stack, addr, sample.weight);
    }
    if sp != 0 && parts.calls.current(&thread).is_none() {
        parts.memory.stack_pointer_seen(record.ts, &thread, sp);
        let is_timer = matches!(sample.kind, SampleKind::User | SampleKind::Kernel);
        enter_fiber(parts, &thread, sp, if is_timer { Glimpse::Timer } else { Glimpse::Other });
    }
    if thread.task_id().is_some() {
        parts.tasks.sample(record.ts, &thread, &stack, sample);
    }
    if parts.wants_causes() {
        parts.causes.sample(record.ts, &thread, &stack, sample.kind);
    }
    profile::sample(parts, record.ts, &thread, stack, sample);
    // The others are of a time away from the CPU, which has yet to end.
    if !matches!(sample.kind, SampleKind::OffCpu | SampleKind::Asleep) {
        leave_fiber(parts, &thread);
    }
}
