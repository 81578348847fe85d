//! Sends a call that has ended in one message, with the one thing of its memory that matters.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_probe_read_user, bpf_probe_read_user_str};
use tracer_ebpf::plan::{Head, MAX_HEAD, Plan};
use tracer_ebpf::tokio::Peek;
use tracer_ebpf::wire::{Arrival, Kind, WholeCall};

use crate::arch::Regs;
use crate::async_tasks::UserMemory;
use crate::kernel::at_most;
use crate::notes::Note;
use crate::ring::{self, Message, QUIETLY, Worth};
use crate::task::Task;

/// The ring reserves only sizes that are known when the program loads.
const SHORT_HEAD: usize = 192;
const ADDRESS_BYTES: u64 = 28;

#[repr(C)]
struct WithHead<const N: usize> {
    message: Message<WholeCall>,
    bytes: [u8; N],
}

/// The running task's call, which has begun at the note's time.
#[inline(never)]
pub fn send(plan: &Plan, note: &Note, now: u64, has_slept: bool) -> u32 {
    let is_long = matches!(plan.head, Head::Buffer | Head::Iovec)
        && Regs::of(Task::current()).result() > SHORT_HEAD as i64;
    if is_long {
        send_sized::<MAX_HEAD>(plan, note, now, has_slept);
    } else {
        send_sized::<SHORT_HEAD>(plan, note, now, has_slept);
    }
    0
}

#[inline(always)]
fn send_sized<const N: usize>(plan: &Plan, note: &Note, now: u64, has_slept: bool) {
    let Some(mut entry) = ring::find_room(Worth::Plain, |ring| ring.reserve::<WithHead<N>>(0))
    else {
        return;
    };
    let whole = entry.as_mut_ptr();
    // SAFETY: `whole` points into the reserved entry, and any bytes are a `WholeCall`.
    unsafe {
        let header = ring::header(Kind::WholeCall, Task::current().ids(), now);
        (&raw mut (*whole).message.header).write(header);
        let body = &mut (*whole).message.body;
        describe::<N>(plan, note, now, body, (&raw mut (*whole).bytes).cast());
        body.has_slept = has_slept.into();
    }
    entry.submit(QUIETLY);
}

/// Fills in `call` and `head` for the call that the running task is returning from.
///
/// # Safety
///
/// `head` must have room for `N` bytes.
#[inline(always)]
pub unsafe fn describe<const N: usize>(
    plan: &Plan,
    note: &Note,
    now: u64,
    call: &mut WholeCall,
    head: *mut u8,
) {
    let task = Task::current();
    let regs = Regs::of(task);
    let number = regs.number(task);
    *call = WholeCall {
        nr: number.nr,
        len: 0,
        has_slept: 0,
        args: regs.args(number),
        ret: regs.result(),
        took: now.saturating_sub(note.entered),
        arrival: if plan.has(Plan::RECEIVES) { note.arrival } else { Arrival::default() },
    };
    let moved = call.ret.max(0) as u64;
    let addr = if plan.head_arg == 0 { call.args[0] } else { call.args[1] };
    let [addr, len] = match plan.head {
        Head::Nothing => return,
        Head::Buffer => [addr, moved],
        Head::Iovec => {
            UserMemory.peek(addr).map_or([0, 0], |[base, len]: [u64; 2]| [base, len.min(moved)])
        }
        Head::Path => [addr, SHORT_HEAD as u64],
        Head::Address => [addr, ADDRESS_BYTES],
    };
    let (to, from, len) = (head.cast::<c_void>(), addr as *const c_void, at_most::<N>(len) as u32);
    // SAFETY: no read is longer than `N`.
    call.len = unsafe {
        match plan.head {
            Head::Path => bpf_probe_read_user_str(to, len, from).max(0) as u16,
            _ if bpf_probe_read_user(to, len, from) == 0 => len as u16,
            _ => 0,
        }
    };
}
