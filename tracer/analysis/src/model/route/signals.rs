//! Signals and page faults, which need to know what lies at an address.

use tracer_record::{Access, Disposition, Record, SigInfo, Tid};
use tracer_syscall::nr;

use super::calls::about_memory;
use super::lifecycle::thread_of;
use super::{Parts, tasks};
use crate::model::about::About;
use crate::model::event::{FaultKind, What};
use crate::model::faults::Pending;
use crate::model::fibers::Glimpse;
use crate::model::memory::region::{Operation, Place};
use crate::model::signals::{Delivered, Sent};
use crate::model::thread::Who;

pub fn sent(parts: &mut Parts, record: &Record<'_>, info: SigInfo, by: Option<Tid>, ignored: bool) {
    // A leader that has ended still receives its process's signals, and is no new thread.
    let Some(thread) = parts.threads.see(record.tid, record.ts) else { return };
    // The kernel raises some signals from within a thread, which has then not sent them. Format 1
    // may have the kernel's code on a signal from `kill`.
    let is_in_kill =
        |by: &Who| parts.calls.current(&by.thread).is_some_and(|call| call.nr == nr::KILL);
    let by = parts.threads.who(by).filter(|by| info.sender().is_some() || is_in_kill(by));
    if parts.wants.statistics
        && let Some(by) = by.as_ref().filter(|by| by.thread.pid == thread.pid)
    {
        parts.signals.count_internal(record.ts, info.signo(), &by.thread);
    }
    parts.faults.signal_raised(&thread, &info, &mut parts.events);
    if ignored {
        parts.events.push_from_outside(record.ts, &thread, What::Signal { info, by, ignored });
    } else {
        parts.signals.sent(&thread.process, Sent { info, by, at: record.ts });
    }
}

pub fn delivered(
    parts: &mut Parts,
    record: &Record<'_>,
    info: SigInfo,
    sp: u64,
    disposition: Disposition,
) {
    let ts = record.ts;
    let thread = thread_of(parts, record);
    let backtrace = parts.stacks.take(record.tid);
    let by = parts.signals.take_sender(&thread.process, &info);
    parts.memory.stack_pointer_seen(ts, &thread, sp);
    tasks::enter_fiber(parts, &thread, sp, Glimpse::Other);
    parts.faults.signal_raised(&thread, &info, &mut parts.events);
    if let Some(addr) = info.fault_addr().filter(|_| parts.trace.is_light) {
        parts.memory.learn_guard_from_fault(&thread, addr);
    }
    let place = info
        .fault_addr()
        .and_then(|addr| parts.memory.fault_signalled(ts, &thread, addr, sp, backtrace.as_deref()));

    let ignored = disposition == Disposition::Ignored;
    parts.events.push(ts, &thread, backtrace.as_ref(), || {
        (What::Signal { info, by: by.clone(), ignored }, mention(place.clone()))
    });
    tasks::leave_fiber(parts, &thread);
    if !ignored {
        let signal = Sent { info, by, at: ts };
        parts.signals.delivered(Delivered { thread, signal, disposition, place, backtrace });
    }
}

pub fn fault(
    parts: &mut Parts,
    record: &Record<'_>,
    addr: u64,
    access: Option<Access>,
    present: Option<bool>,
    major: Option<bool>,
) {
    let thread = thread_of(parts, record);
    parts.faults.give_up_waiting(&thread, &mut parts.events);
    let image = parts.memory.image_mut(thread.image());
    let place = image.touch(record.ts, addr);
    let kind = match major {
        Some(true) => Some(FaultKind::Major),
        Some(false) => Some(FaultKind::Minor),
        // An access to a present page that is allowed is a copy on write, which reads nothing.
        None if present == Some(true) && image.allows(addr, access) => Some(FaultKind::Minor),
        None => None,
    };
    let role = place.as_ref().map(Place::role);
    let backtrace = parts.stacks.take(record.tid);
    let describe = || (What::Fault { addr, access, kind }, mention(place));
    let ticket = parts.events.push(record.ts, &thread, backtrace.as_ref(), describe);
    match kind {
        Some(_) => parts.faults.count(&thread, role, kind),
        None => parts.faults.await_kind(&thread, Pending { addr, role, ticket }),
    }
}

fn mention(place: Option<Place>) -> About {
    about_memory(place.map(|place| (Operation::Mention, place)))
}
