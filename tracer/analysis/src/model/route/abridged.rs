//! Calls that do not come as an entry and an exit: those that the kernel has added up, and those of bursts.

use std::rc::Rc;

use tracer_record::{FoldedCalls, Nanos, QuickTurn, Record, Snippets, WholeCall};
use tracer_syscall::descriptors::Direction;

use super::lifecycle::thread_of;
use super::{Router, calls, descriptors};
use crate::model::about::About;
use crate::model::calls::{Entry, OpenCall};
use crate::model::thread::Thread;

pub fn folded_calls(router: &mut Router, record: &Record<'_>, folded: &FoldedCalls) {
    // A fold that is left over from an exec or a release must not introduce a thread.
    if let Some(thread) = router.core.threads.see(record.tid, record.ts) {
        add_folded(router, record.ts, &thread, folded);
    }
}

#[inline]
fn add_folded(router: &mut Router, ts: Nanos, thread: &Rc<Thread>, folded: &FoldedCalls) {
    router.core.calls.add_folded(thread, folded);
    router.events.count_unseen(folded.calls);
    announce!(router, ts, calls_folded(thread, folded));
}

pub fn quick_turn(router: &mut Router, record: &Record<'_>, turn: &QuickTurn) {
    let (ts, thread) = (record.ts, thread_of(router, record));
    announce!(router, ts, recorded(record));
    for folded in &turn.calls() {
        add_folded(router, ts, &thread, folded);
    }
    router.core.descriptors.used(ts, &thread.process, turn.fd, Some(Direction::Write));
}

#[inline]
pub fn whole_call(
    router: &mut Router,
    record: &Record<'_>,
    whole: WholeCall,
    memory: Snippets<'_>,
) {
    let (ts, thread) = (record.ts, thread_of(router, record));
    let WholeCall { nr, args, ret, took, has_slept } = whole;
    let entry = Entry { nr, args, sp: 0, memory, was_found: false, stack: None };
    let entered = ts.saturating_sub(took);
    if router.core.visibility.call_boundaries {
        calls::enter(router, entered, &thread, &entry);
        return calls::exit(router, ts, &thread, nr, ret, memory);
    }
    // The thread may be known to sleep in this very call, so the call is announced without being opened.
    let mut call = OpenCall::new(entered, &entry, About::Nothing);
    call.sample = router.core.calls.next_sample(&thread).take();
    if has_slept {
        announce!(router, ts, slept_unseen(&thread));
    }
    descriptors::call_entered(router, ts, &thread, &entry);
    announce!(router, ts, call_returned(&thread, &call, ret, memory));
    descriptors::call_returned(router, ts, &thread, Some(&call), ret, memory);
}

pub fn burst(router: &mut Router, record: &Record<'_>, is_on: bool) {
    announce!(router, record.ts, burst_changed(is_on));
    router.core.descriptors.set_burst(is_on);
}
