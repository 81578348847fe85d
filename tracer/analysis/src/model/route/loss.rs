//! After a loss, each part gives up what the missing Records could have changed.
//!
//! After any loss, a call that was open gets no result or duration, and that stretch is left out of
//! each thread's slices and sleeps. A vital loss also forgets every region. Once the flood has
//! passed, the backend surveys the processes as it does on attaching, and meanwhile ends the
//! threads that have gone.

use tracer_record::{Pid, Record};

use super::Router;
use crate::model::event::What;

pub fn lose(router: &mut Router, record: &Record<'_>, count: u64, is_vital: bool) {
    // A full buffer loses Records of any process and any kind. A probe that the kernel did not run
    // is known to have been one process's, and is never that of a switch.
    let is_global = record.pid == 0;
    let is_affected = |pid: Pid| is_global || pid == record.pid;
    router.trace.lost = router.trace.lost.saturating_add(count);
    router.trace.has_overflowed |= is_global;
    router.trace.has_lost_vital |= is_vital;
    router.core.stacks.forget_next();
    for thread in router.core.threads.matching(|thread| is_affected(thread.pid)) {
        router.core.calls.doubt(&thread, is_vital);
        router.core.locks.doubt(&thread);
        router.core.causes.doubt(record.ts, &thread);
        router.core.faults.give_up_waiting(&thread, &mut router.events);
        if is_global {
            router.core.sched.doubt(&thread, &mut router.events);
        }
        announce!(router, record.ts, thread_in_doubt(&thread, is_global));
    }
    for process in router.core.processes.iter().filter(|process| is_affected(process.pid)) {
        announce!(router, record.ts, process_in_doubt(process));
        router.core.descriptors.close(process, 0..=i32::MAX);
        let futexes = router.core.locks.futexes_mut(process.image.get());
        futexes.forget_waits();
        if is_vital {
            futexes.forget_threads_and_variables();
            router.core.memory.image_mut(process.image.get()).forget();
        }
    }
    router.events.announce(record.ts, What::Lost { count });
}
