//! Holds back a folded read of a socket, so that it and a prompt answer take one message and not three.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_ebpf::call_fold::{CALL_FOLDS, CallFold};
use tracer_ebpf::plan::{MAX_HEAD, Plan};
use tracer_ebpf::wire::{Exchange, Kind};

use crate::kernel::{at_most, store, volatile};
use crate::notes::Note;
use crate::ring::{self, Message, QUIETLY, Worth};
use crate::task::Task;
use crate::{async_tasks, whole_calls};

/// Each belongs to the owner of the fold with the same index.
#[map]
static EXCHANGES: Array<Space> = Array::with_max_entries(CALL_FOLDS, 0);

#[repr(C)]
struct Space {
    message: Message<Exchange>,
    heads: [u8; 2 * MAX_HEAD],
}

#[inline(always)]
fn space(fold: &CallFold) -> Option<&'static mut Space> {
    // SAFETY: map values live as long as the program, and the header is written before it is read.
    EXCHANGES.get_ptr_mut(fold.owner % CALL_FOLDS).map(|space| unsafe { &mut *space })
}

/// Keeps the read that the running thread is returning from. `task` is as [`Exchange`] has it.
#[inline(never)]
pub fn hold(fold: &mut CallFold, plan: &Plan, note: &Note, now: u64, task: u64) -> u32 {
    let Some(Space { message, heads }) = space(fold) else { return 0 };
    let read = &mut message.body.read;
    // SAFETY: `heads` has room for two heads.
    unsafe { whole_calls::describe::<MAX_HEAD>(plan, note, now, read, heads.as_mut_ptr()) };
    let fd = read.args[0] as u32;
    (message.body.task, message.header.ts) = (task, now);
    store(&mut fold.held, fd.wrapping_add(1));
    0
}

/// Sends the held read with the call that the running thread is returning from. Returns false if none is held.
#[inline(never)]
pub fn answer(fold: &mut CallFold, plan: &Plan, note: &Note, now: u64) -> bool {
    let Some(space) = take(fold) else { return false };
    let Exchange { read, answer, .. } = &mut space.message.body;
    // SAFETY: the first head takes at most half of `heads`.
    unsafe {
        let head = space.heads.as_mut_ptr().add(at_most::<MAX_HEAD>(read.len.into()) as usize);
        whole_calls::describe::<MAX_HEAD>(plan, note, now, answer, head);
    }
    send(space, now);
    true
}

/// Sends the running thread's held read, if it has one. Call this before the thread's next message.
#[inline(always)]
pub fn release(fold: &mut CallFold, now: u64) {
    if fold.held != 0 {
        send_unanswered(fold, now);
    }
}

#[inline(never)]
fn send_unanswered(fold: &mut CallFold, now: u64) -> u32 {
    if let Some(space) = take(fold) {
        (space.message.body.answer.ret, space.message.body.answer.len) = (-1, 0);
        // Whichever task the tracer has heard of since, this one is about to replace it.
        async_tasks::mark_unsent(fold.owner);
        send(space, now);
    }
    0
}

/// Only one of a probe and another that interrupts it gets the held read.
#[inline(always)]
fn take(fold: &mut CallFold) -> Option<&'static mut Space> {
    if volatile(&fold.is_busy) != 0 {
        return None;
    }
    store(&mut fold.is_busy, 1);
    let was_held = volatile(&fold.held) != 0;
    store(&mut fold.held, 0);
    store(&mut fold.is_busy, 0);
    space(fold).filter(|_| was_held)
}

#[inline(always)]
fn send(space: &mut Space, now: u64) {
    let Message { header, body } = &mut space.message;
    body.ago = now.saturating_sub(header.ts);
    *header = ring::header(Kind::Exchange, Task::current().ids(), now);
    let heads = at_most::<{ 2 * MAX_HEAD }>(u64::from(body.read.len) + u64::from(body.answer.len));
    let len = size_of::<Message<Exchange>>() + heads as usize;
    // SAFETY: `heads` follows `message` with no padding, and `len` is within the two.
    let bytes = unsafe { core::slice::from_raw_parts((&raw const *space).cast::<u8>(), len) };
    ring::find_room(Worth::Plain, |ring| ring.output::<[u8]>(bytes, QUIETLY).ok());
}
