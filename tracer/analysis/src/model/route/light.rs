//! The Records that only a light trace has: inferred calls, folded switches, and maps of memory.
//!
//! An inferred call is an ordinary call with no result, so the analyses and their rules are those
//! of a full trace.

use tracer_record::{Backing, FoldedSwitches, MemoryMap, Record};

use super::lifecycle::thread_of;
use super::{Router, calls};
use crate::model::about::About;
use crate::model::calls::CallEnd;
use crate::model::memory::roles::arena;

pub fn call_over(router: &mut Router, record: &Record<'_>, has_slept: bool, weight: u32) {
    let (ts, thread) = (record.ts, thread_of(router, record));
    let Some(call) = router.core.calls.current(&thread) else {
        return calls::abandon(router, ts, &thread);
    };
    // A wait that no other thread or timer has ended was broken off, as by a signal.
    let has_succeeded =
        !matches!(call.about, About::Wait(_)) || router.core.locks.was_released(&thread);
    calls::close(router, ts, &thread, CallEnd::Inferred { has_slept, has_succeeded, weight });
    router.core.locks.end_wake(&thread);
}

pub fn folding(router: &mut Router, record: &Record<'_>, cpu: u16) {
    let thread = thread_of(router, record);
    announce!(router, record.ts, cpu_vacated(cpu, None));
    router.core.sched.begin_folding(record.ts, &thread, &mut router.events);
}

pub fn folded(router: &mut Router, record: &Record<'_>, switches: &FoldedSwitches) {
    // A fold that is left over from an exec or a release must not introduce a thread.
    let Some(thread) = router.core.threads.see(record.tid, record.ts) else { return };
    // A survey may have found it in one of the calls that were folded.
    if router.core.calls.open(&thread).is_some() {
        router.core.calls.doubt(&thread, true);
        router.core.locks.doubt(&thread);
        router.core.causes.doubt(record.ts, &thread);
        announce!(router, record.ts, thread_in_doubt(&thread, false));
        calls::abandon(router, record.ts, &thread);
    }
    announce!(router, record.ts, switches_folded(&thread, switches));
    router.core.sched.end_folding(record.ts, &thread, switches, &mut router.events);
}

/// The process may have ended just after this was read, so it introduces none.
pub fn remapped(router: &mut Router, record: &Record<'_>, map: &MemoryMap<'_>) {
    let Some(process) = router.core.processes.get(record.pid).cloned() else { return };
    let image = process.image.get();
    router.core.memory.image_mut(image).begin_remap(map.brk);
    for area in &map.areas {
        let main = router.core.threads.get(record.pid).filter(|_| area.backing == Backing::Stack);
        router.core.memory.listed(record.ts, image, area, main);
    }
    for &(addr, word) in &map.heaps {
        arena::peeked(router.core.memory.image_mut(image), addr, word);
    }
    for thread in
        router.core.threads.matching(|thread| thread.pid == record.pid && !thread.has_ended())
    {
        router.core.memory.keep_stacks(&thread);
    }
}
