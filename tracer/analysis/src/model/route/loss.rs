//! After a loss, each part gives up what the missing Records could have changed.

use tracer_record::{Pid, Record};

use super::{Parts, profile};
use crate::model::event::What;

pub fn lose(parts: &mut Parts, record: &Record<'_>, count: u64, is_vital: bool) {
    // A full buffer loses Records of any process and any kind. A probe that the kernel did not run
    // is known to have been one process's, and is never that of a switch.
    let is_global = record.pid == 0;
    let is_affected = |pid: Pid| is_global || pid == record.pid;
    parts.trace.lost = parts.trace.lost.saturating_add(count);
    parts.trace.has_overflowed |= is_global;
    parts.trace.has_lost_vital |= is_vital;
    parts.stacks.forget_next();
    for thread in parts.threads.matching(|thread| is_affected(thread.pid)) {
        parts.calls.doubt(&thread, is_vital);
        parts.locks.doubt(&thread);
        parts.waste.interrupt(&thread);
        parts.causes.doubt(record.ts, &thread);
        parts.faults.give_up_waiting(&thread, &mut parts.events);
        if is_global {
            parts.sched.doubt(&thread, &mut parts.events);
            parts.tasks.doubt(&thread);
        }
        profile::doubt(parts, record.ts, &thread);
    }
    for process in parts.processes.iter().filter(|process| is_affected(process.pid)) {
        parts.descriptors.forget(record.ts, process);
        let futexes = parts.locks.futexes_mut(process.image.get());
        futexes.forget_waits();
        if is_vital {
            futexes.forget_threads_and_variables();
            parts.memory.image_mut(process.image.get()).forget();
        }
    }
    parts.events.announce(record.ts, What::Lost { count });
}
