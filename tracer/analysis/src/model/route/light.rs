//! The Records that only a light trace has: glimpses of calls, folded switches, and maps of memory.

use tracer_record::{Backing, FoldedSwitches, MemoryMap, Record};

use super::lifecycle::thread_of;
use super::{Parts, calls, conduct, profile};
use crate::model::about::About;
use crate::model::calls::CallEnd;
use crate::model::memory::roles::arena;

pub fn call_over(parts: &mut Parts, record: &Record<'_>, has_slept: bool, weight: u32) {
    let (ts, thread) = (record.ts, thread_of(parts, record));
    let Some(call) = parts.calls.current(&thread) else {
        return calls::abandon(parts, ts, &thread);
    };
    // A wait that no other thread or timer has ended was broken off, as by a signal.
    let has_succeeded = !matches!(call.about, About::Wait(_)) || parts.locks.was_released(&thread);
    conduct::call_glimpsed(parts, ts, &thread);
    calls::close(parts, ts, &thread, CallEnd::Glimpsed { has_slept, has_succeeded, weight });
    parts.locks.end_wake(&thread);
}

pub fn folding(parts: &mut Parts, record: &Record<'_>, cpu: u16) {
    let thread = thread_of(parts, record);
    if parts.wants.statistics {
        parts.neighbours.left_cpu(record.ts, cpu, None);
    }
    parts.sched.begin_folding(record.ts, &thread, &mut parts.events);
}

pub fn folded(parts: &mut Parts, record: &Record<'_>, switches: &FoldedSwitches) {
    // A fold that is left over from an exec or a release must not introduce a thread.
    let Some(thread) = parts.threads.see(record.tid, record.ts) else { return };
    // A survey may have found it in one of the calls that were folded.
    if parts.calls.open(&thread).is_some() {
        parts.calls.doubt(&thread, true);
        parts.locks.doubt(&thread);
        parts.causes.doubt(record.ts, &thread);
        profile::doubt(parts, record.ts, &thread);
        calls::abandon(parts, record.ts, &thread);
    }
    parts.profile.count_folded(&thread, switches.queued);
    parts.sched.end_folding(record.ts, &thread, switches, &mut parts.events);
}

/// The process may have ended just after this was read, so it introduces none.
pub fn remapped(parts: &mut Parts, record: &Record<'_>, map: &MemoryMap<'_>) {
    let Some(process) = parts.processes.get(record.pid).cloned() else { return };
    let image = process.image.get();
    parts.memory.image_mut(image).begin_remap(map.brk);
    for area in &map.areas {
        let main = parts.threads.get(record.pid).filter(|_| area.backing == Backing::Stack);
        parts.memory.listed(record.ts, image, area, main);
    }
    for &(addr, word) in &map.heaps {
        arena::peeked(parts.memory.image_mut(image), addr, word);
    }
    for thread in parts.threads.matching(|thread| thread.pid == record.pid && !thread.has_ended()) {
        parts.memory.keep_stacks(&thread);
    }
    let space = &parts.memory.image(image).space;
    parts.growth.keep_only(record.ts, &process, |addr| space.at(addr).is_some());
}
