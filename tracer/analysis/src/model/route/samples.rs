//! Samples, and the fibers that they and calls show a thread to be on.

use std::rc::Rc;

use tracer_record::{Nanos, Record, Sample, SampleKind, StackId};

use super::Router;
use crate::model::thread::{FiberSighting, Thread};

/// The thread is on the fiber that has `sp` in its stack, if any does, until [`leave_fiber`].
#[inline]
pub fn enter_fiber(
    router: &mut Router,
    ts: Nanos,
    thread: &Rc<Thread>,
    sp: u64,
    how: FiberSighting,
) {
    let stack = router.core.memory.fiber_at(thread, sp);
    thread.set_fiber(stack);
    if let Some(stack) = stack {
        announce!(router, ts, fiber_seen(thread, stack, how));
    }
}

/// A thread can switch stacks unseen whenever it runs its own code.
#[inline]
pub fn leave_fiber(router: &Router, thread: &Thread) {
    if thread.fiber().is_some() && router.core.calls.current(thread).is_none() {
        thread.set_fiber(None);
    }
}

/// A sample may be taken just as its thread ends, so it never introduces one.
pub fn sample(
    router: &mut Router,
    &Record { ts, tid, .. }: &Record<'_>,
    stack: StackId,
    sample: Sample,
    sp: u64,
) {
    let (Some(thread), Some(stack)) =
        (router.core.threads.get(tid).cloned(), router.core.stacks.get(stack))
    else {
        return;
    };
    if let SampleKind::Touch(_) = sample.kind {
        return announce!(router, ts, sampled(&thread, &stack, sample));
    }
    if sample.kind == SampleKind::Call {
        let weighed = Some((stack.clone(), sample.weight.into()));
        // A burst's sample is of a call that the rest of the trace knows nothing of.
        if router.core.descriptors.is_in_burst {
            router.core.calls.next_sample(&thread).clone_from(&weighed);
        }
        match router.core.calls.open_mut(&thread) {
            Some(call) => call.sample = weighed,
            None if router.core.descriptors.is_in_burst => return,
            None => {}
        }
    }
    if sp != 0 && router.core.calls.current(&thread).is_none() {
        router.core.memory.stack_pointer_seen(ts, &thread, sp);
        let is_timer = matches!(sample.kind, SampleKind::User | SampleKind::Kernel);
        enter_fiber(
            router,
            ts,
            &thread,
            sp,
            if is_timer { FiberSighting::Timer } else { FiberSighting::Other },
        );
    }
    if router.core.wants_causes() {
        router.core.causes.sample(ts, &thread, &stack, sample.kind);
    }
    router.core.threads.sampled(&thread, &stack);
    announce!(router, ts, sampled(&thread, &stack, sample));
    // A sample of a time away from the CPU comes before that time has ended.
    if !matches!(sample.kind, SampleKind::OffCpu | SampleKind::Asleep) {
        leave_fiber(router, &thread);
    }
}
