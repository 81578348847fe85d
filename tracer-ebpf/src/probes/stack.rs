//! Copies the top of the user stack, for the tracer to unwind.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use tracer_ebpf::capture::WHOLE_STACK;
use tracer_ebpf::wire::{Ids, Kind, Stack};

use crate::arch::Regs;
use crate::kernel::opaque;
use crate::ring::{self, Message, QUIETLY, Worth};

const PAGE: u64 = 4096;

/// The ring reserves only sizes that are known when the program loads.
#[inline(always)]
pub fn send(ts: u64, ids: Ids, regs: Regs, wanted: u32) {
    match wanted {
        0 => {}
        1..=768 => send_sized::<768>(ts, ids, regs),
        769..=2048 => send_sized::<2048>(ts, ids, regs),
        _ => send_sized::<{ WHOLE_STACK as usize }>(ts, ids, regs),
    }
}

#[repr(C)]
struct Sample<const N: usize> {
    message: Message<Stack>,
    bytes: [u8; N],
}

#[inline(always)]
fn send_sized<const N: usize>(ts: u64, ids: Ids, regs: Regs) {
    let Some(mut entry) = ring::find_room(Worth::Plain, |ring| ring.reserve::<Sample<N>>(0)) else {
        return;
    };
    let sample = entry.as_mut_ptr();
    let sp = regs.sp();
    // SAFETY: `sample` points into the reserved entry, and no read is longer than `bytes`.
    unsafe {
        let bytes = (&raw mut (*sample).bytes).cast::<c_void>();
        let mut len = N as u64;
        // A read is all or nothing, and the stack may end sooner: give up a page at a time.
        for _ in 0..=N.div_ceil(PAGE as usize) {
            len = opaque(len);
            if len > N as u64 || bpf_probe_read_user(bytes, len as u32, sp as *const c_void) == 0 {
                break;
            }
            len = ((sp + len - 1) & !(PAGE - 1)).saturating_sub(sp);
        }
        let body = Stack { registers: regs.for_unwinding(), saved: regs.saved(), len };
        (&raw mut (*sample).message)
            .write(Message { header: ring::header(Kind::Stack, ids, ts), body });
    }
    entry.submit(QUIETLY);
}
