//! The profile needs the scheduler's clocks, and to know what each thread is in the kernel for.

use std::rc::Rc;

use tracer_record::{Clocks, Nanos, Sample};
use tracer_syscall::{Outcome, nr};

use super::{Parts, causes};
use crate::model::about::About;
use crate::model::backtrace::Backtrace;
use crate::model::calls::OpenCall;
use crate::model::memory::region::Operation;
use crate::model::profile::{Activity, Cause, EndedCall, Moment};
use crate::model::thread::Thread;

#[inline]
fn moment<'a>(parts: &Parts, ts: Nanos, thread: &'a Rc<Thread>) -> Moment<'a> {
    Moment { ts, thread, away: parts.sched.away(thread, ts) }
}

pub fn restart_totals(parts: &mut Parts, since: Nanos) {
    for thread in parts.threads.matching(|_| true) {
        let at = moment(parts, since, &thread);
        parts.profile.skip_to(at);
    }
}

pub fn sample(
    parts: &mut Parts,
    ts: Nanos,
    thread: &Rc<Thread>,
    stack: Rc<Backtrace>,
    sample: Sample,
) {
    if !parts.profile.is_on() {
        return;
    }
    let asleep = match parts.calls.current(thread) {
        Some(call) => Activity::asleep_in(Some(call.nr), &call.about),
        None => Activity::asleep_in(sample.call, &About::Nothing),
    };
    let at = moment(parts, ts, thread);
    parts.profile.sample(at, stack, sample, asleep, &mut parts.events);
}

#[inline]
pub fn call_entered(parts: &mut Parts, ts: Nanos, thread: &Rc<Thread>) {
    if parts.profile.is_on() {
        let at = moment(parts, ts, thread);
        parts.profile.end_stretch(at, &mut parts.events);
    }
}

/// `outcome` is `None` if the call will not be seen to return.
#[inline]
pub fn call_ended(parts: &mut Parts, ts: Nanos, thread: &Rc<Thread>, outcome: Option<Outcome>) {
    if !parts.profile.is_on() {
        return;
    }
    let at = moment(parts, ts, thread);
    let Some(call) = parts.calls.current(thread) else {
        return parts.profile.end_stretch(at, &mut parts.events);
    };
    let ended = EndedCall {
        nr: call.nr,
        cause: cause_of(call),
        asleep: sleep_in(parts, ts, thread, call),
        entered: call.entered,
        time: ts.saturating_sub(call.entered.max(parts.wants.since)),
        is_whole: outcome.is_some() && !call.was_found && call.entered >= parts.wants.since,
        stack: call.backtrace.as_ref(),
    };
    let is_told_by_faults =
        matches!(&call.about, About::Memory(_, place) if parts.grows_by_touch(place.role()));
    let growth = if matches!(outcome, Some(Outcome::Value(_))) && !is_told_by_faults {
        growth(call)
    } else {
        0
    };
    parts.profile.call_ended(at, ended, growth, &mut parts.events);
}

#[inline]
pub fn left_cpu(parts: &mut Parts, ts: Nanos, thread: &Rc<Thread>, clocks: Option<Clocks>) {
    if !parts.profile.is_on() {
        return;
    }
    let at = moment(parts, ts, thread);
    if let Some(clocks) = clocks {
        parts.profile.correct_queued(at, clocks.runnable);
    }
    if parts.calls.current(thread).is_none() {
        parts.profile.begin_stretch(at);
    }
}

#[inline]
pub fn back_on_cpu(parts: &mut Parts, ts: Nanos, thread: &Rc<Thread>) {
    if parts.profile.is_on() {
        let (at, is_in_call) = (moment(parts, ts, thread), parts.calls.current(thread).is_some());
        parts.profile.back_on_cpu(at, is_in_call, &mut parts.events);
    }
}

pub fn count_long_sleeps(parts: &mut Parts, ts: Nanos) {
    if parts.profile.is_on() {
        for thread in parts.threads.iter() {
            let at = moment(parts, ts, thread);
            if !parts.profile.has_long_sleep_to_count(at) {
                continue;
            }
            if let Some(call) = parts.calls.current(thread) {
                let asleep = sleep_in(parts, ts, thread, call);
                parts.profile.revise_sleep(thread, asleep);
            }
            parts.profile.count_stretch(at, &mut parts.events);
        }
    }
}

pub fn doubt(parts: &mut Parts, ts: Nanos, thread: &Rc<Thread>) {
    parts.profile.doubt(moment(parts, ts, thread));
}

/// A pool's workers may queue at a lock while its holder waits for their next job. They are as idle as it is.
#[inline]
fn sleep_in(parts: &Parts, ts: Nanos, thread: &Thread, call: &OpenCall) -> Activity {
    match Activity::asleep_in(Some(call.nr), &call.about) {
        Activity::Blocked(cause @ Cause::Wait(_))
            if causes::is_queued_for_work(parts, ts, thread, call) =>
        {
            Activity::Idle(cause)
        }
        asleep => asleep,
    }
}

pub fn cause_of(call: &OpenCall) -> Cause {
    Cause::of(Some(call.nr), &call.about)
}

/// The anonymous memory that a call has made usable.
pub fn growth(call: &OpenCall) -> u64 {
    let [_, length, third, flags, ..] = call.args;
    let is_usable_and_anonymous = third != 0 && flags & libc::MAP_ANONYMOUS as u64 != 0;
    match (call.nr, &call.about) {
        (nr::MMAP, _) if is_usable_and_anonymous => length,
        (nr::MPROTECT, About::Memory(Operation::Open, _)) => length,
        (nr::MREMAP, _) => third.saturating_sub(length),
        (_, About::Memory(Operation::Break { change }, _)) => u64::try_from(*change).unwrap_or(0),
        _ => 0,
    }
}
