//! Signals and page faults, which need to know what lies at an address.

use tracer_record::{Access, Disposition, Record, SigInfo, Tid};
use tracer_syscall::nr;

use super::calls::about_memory;
use super::lifecycle::thread_of;
use super::{Router, samples};
use crate::model::about::About;
use crate::model::event::{FaultKind, What};
use crate::model::faults::Pending;
use crate::model::memory::region::{Operation, Place};
use crate::model::signals::{Delivered, Sent};
use crate::model::thread::FiberSighting;
use crate::model::thread::Who;

pub fn sent(
    router: &mut Router,
    record: &Record<'_>,
    info: SigInfo,
    by: Option<Tid>,
    ignored: bool,
) {
    // A leader that has ended still receives its process's signals, and is no new thread.
    let Some(thread) = router.core.threads.see(record.tid, record.ts) else { return };
    // The kernel raises some signals from within a thread, which has then not sent them. Format 1
    // may have the kernel's code on a signal from `kill`.
    let is_in_kill =
        |by: &Who| router.core.calls.current(&by.thread).is_some_and(|call| call.nr == nr::KILL);
    let by = router.core.threads.who(by).filter(|by| info.sender().is_some() || is_in_kill(by));
    if router.core.wants.statistics
        && let Some(by) = by.as_ref().filter(|by| by.thread.pid == thread.pid)
    {
        router.core.signals.count_internal(record.ts, info.signo(), &by.thread);
    }
    router.core.faults.signal_raised(&thread, &info, &mut router.events);
    if ignored {
        router.events.push_from_outside(record.ts, &thread, What::Signal { info, by, ignored });
    } else {
        router.core.signals.sent(&thread.process, Sent { info, by, at: record.ts });
    }
}

pub fn delivered(
    router: &mut Router,
    record: &Record<'_>,
    info: SigInfo,
    sp: u64,
    disposition: Disposition,
) {
    let ts = record.ts;
    let thread = thread_of(router, record);
    let backtrace = router.core.stacks.take(record.tid);
    let by = router.core.signals.take_sender(&thread.process, &info);
    router.core.memory.stack_pointer_seen(ts, &thread, sp);
    samples::enter_fiber(router, ts, &thread, sp, FiberSighting::Other);
    router.core.faults.signal_raised(&thread, &info, &mut router.events);
    if let Some(addr) = info.fault_addr().filter(|_| !router.core.visibility.mappings) {
        router.core.memory.learn_guard_from_fault(&thread, addr);
    }
    let place = info.fault_addr().and_then(|addr| {
        router.core.memory.fault_signalled(ts, &thread, addr, sp, backtrace.as_deref())
    });

    let ignored = disposition == Disposition::Ignored;
    router.events.push(ts, &thread, backtrace.as_ref(), || {
        (What::Signal { info, by: by.clone(), ignored }, mention(place.clone()))
    });
    samples::leave_fiber(router, &thread);
    if !ignored {
        let signal = Sent { info, by, at: ts };
        router.core.signals.delivered(Delivered { thread, signal, disposition, place, backtrace });
    }
}

pub fn fault(
    router: &mut Router,
    record: &Record<'_>,
    addr: u64,
    access: Option<Access>,
    present: Option<bool>,
    major: Option<bool>,
) {
    let thread = thread_of(router, record);
    router.core.faults.give_up_waiting(&thread, &mut router.events);
    let image = router.core.memory.image_mut(thread.image());
    let place = image.touch(record.ts, addr);
    let kind = match major {
        Some(true) => Some(FaultKind::Major),
        Some(false) => Some(FaultKind::Minor),
        // An access to a present page that is allowed is a copy on write, which reads nothing.
        None if present == Some(true) && image.allows(addr, access) => Some(FaultKind::Minor),
        None => None,
    };
    let role = place.as_ref().map(Place::role);
    let backtrace = router.core.stacks.take(record.tid);
    let describe = || (What::Fault { addr, access, kind }, mention(place));
    let ticket = router.events.push(record.ts, &thread, backtrace.as_ref(), describe);
    match kind {
        Some(_) => router.core.faults.count(&thread, role, kind),
        None => router.core.faults.await_kind(&thread, Pending { addr, role, ticket }),
    }
}

fn mention(place: Option<Place>) -> About {
    about_memory(place.map(|place| (Operation::Mention, place)))
}
