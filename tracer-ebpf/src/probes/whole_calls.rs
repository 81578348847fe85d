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
    let task = Task::current();
    let regs = Regs::of(task);
    let (args, moved) = (regs.args(regs.number(task)), regs.result().max(0) as u64);
    let addr = if plan.head_arg == 0 { args[0] } else { args[1] };
    let [addr, len] = match plan.head {
        Head::Nothing => [0, 0],
        Head::Buffer => [addr, moved],
        Head::Iovec => {
            UserMemory.peek(addr).map_or([0, 0], |[base, len]: [u64; 2]| [base, len.min(moved)])
        }
        Head::Path => [addr, SHORT_HEAD as u64],
        Head::Address => [addr, ADDRESS_BYTES],
    };
    if len <= SHORT_HEAD as u64 {
        send_sized::<SHORT_HEAD>(plan, note, now, has_slept, [addr, len]);
    } else {
        send_sized::<MAX_HEAD>(plan, note, now, has_slept, [addr, len]);
    }
    0
}

#[inline(always)]
fn send_sized<const N: usize>(
    plan: &Plan,
    note: &Note,
    now: u64,
    has_slept: bool,
    [addr, len]: [u64; 2],
) {
    let Some(mut entry) = ring::find_room(Worth::Plain, |ring| ring.reserve::<WithHead<N>>(0))
    else {
        return;
    };
    let (task, whole) = (Task::current(), entry.as_mut_ptr());
    let regs = Regs::of(task);
    let number = regs.number(task);
    // SAFETY: `whole` points into the reserved entry, and no read is longer than `bytes`.
    unsafe {
        let (to, from) = ((&raw mut (*whole).bytes).cast::<c_void>(), addr as *const c_void);
        let copied = match plan.head {
            Head::Nothing => 0,
            Head::Path => bpf_probe_read_user_str(to, N as u32, from).max(0) as u64,
            _ if bpf_probe_read_user(to, at_most::<N>(len) as u32, from) == 0 => len.min(N as u64),
            _ => 0,
        };
        let body = WholeCall {
            nr: number.nr,
            len: copied as u16,
            has_slept: has_slept.into(),
            args: regs.args(number),
            ret: regs.result(),
            took: now.saturating_sub(note.entered),
            arrival: if plan.has(Plan::RECEIVES) { note.arrival } else { Arrival::default() },
        };
        (&raw mut (*whole).message)
            .write(Message { header: ring::header(Kind::WholeCall, task.ids(), now), body });
    }
    entry.submit(QUIETLY);
}
