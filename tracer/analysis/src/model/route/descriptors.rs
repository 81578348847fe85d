//! Keeps the table of descriptors in step with calls. Analyses hear of each change first.

use std::rc::Rc;

use tracer_record::{Nanos, Pid, RingOperation, Snippets};
use tracer_syscall::descriptors::{self, Change, RingEffect};

use super::Router;
use crate::model::calls::{Entry, OpenCall};
use crate::model::thread::Thread;

#[inline]
pub fn call_entered(router: &mut Router, ts: Nanos, thread: &Thread, entry: &Entry<'_>) {
    let sees_every_call = router.core.visibility.every_call;
    if let Some(range) = descriptors::closed_at_entry(entry.nr, entry.args) {
        announce!(router, ts, descriptors_close(&thread.process, &range));
        if sees_every_call || router.core.descriptors.is_in_burst {
            router.core.descriptors.close(&thread.process, range);
        }
    } else if sees_every_call
        && let Some(fd) = descriptors::awaited(entry.nr, entry.args, entry.memory)
    {
        router.core.descriptors.used(ts, &thread.process, fd, None);
    }
}

/// The call is the thread's open one, unless it is `of_burst`.
#[inline]
pub fn call_returned(
    router: &mut Router,
    ts: Nanos,
    thread: &Rc<Thread>,
    of_burst: Option<&OpenCall>,
    result: i64,
    exit: Snippets<'_>,
) {
    let open = router.core.calls.current(thread).filter(|_| router.core.visibility.every_call);
    let Some(call) = of_burst.or(open) else { return };
    let (abi, transfers) = (router.core.platform.abi, descriptors::transfers(call.nr, call.args));
    if transfers[0].is_some() {
        for transfer in transfers.into_iter().flatten().filter(|_| result > 0 && of_burst.is_none())
        {
            router.core.descriptors.used(
                ts,
                &thread.process,
                transfer.fd,
                Some(transfer.direction),
            );
        }
    } else if let Some(change) =
        Change::of(abi, call.nr, call.args, result, call.entry.view(), exit)
    {
        announce!(router, ts, descriptors_change(thread, call, &change));
        router.core.descriptors.apply(ts, &thread.process, &change);
    }
}

/// What a ring makes has no name here, but the old name of that number has to go.
pub fn ring_operation(router: &mut Router, pid: Pid, operation: &RingOperation) {
    if let Some(RingEffect::Create) = descriptors::ring_effect(operation)
        && let Some(process) = router.core.processes.get(pid)
        && !operation.is_submission
        && operation.result > 2
    {
        router.core.descriptors.close(process, operation.result..=operation.result);
    }
}
