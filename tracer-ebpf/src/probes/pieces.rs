//! Memory that one copy could not take: it is too long for the call's own message, or it runs into
//! a page that cannot be read. It is sent page by page, ahead of that message.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use tracer_ebpf::capture::MAX_BUFFER;
use tracer_ebpf::wire::{Ids, Kind, Piece};

use crate::kernel::{opaque, repeat, store, volatile};
use crate::ring::{self, Message, QUIETLY, Worth};
use crate::scratch::Scratch;

const PAGE: u64 = 4096;
const MAX_RANGES: usize = 64;
/// Each range may begin and end within a page.
const MAX_PIECES: u32 = MAX_BUFFER / PAGE as u32 + 2 * MAX_RANGES as u32;

#[repr(C)]
pub struct Leftovers {
    count: u64,
    done: u64,
    /// The address and the length of what is still to be sent of each.
    ranges: [[u64; 2]; MAX_RANGES],
}

impl Leftovers {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.count = 0;
        self.done = 0;
    }

    #[inline(always)]
    pub fn add(&mut self, addr: u64, len: u64) {
        let count = opaque(volatile(&self.count));
        if let Some(range) = self.ranges.get_mut(count as usize) {
            *range = [addr, len];
            self.count = count + 1;
        }
    }
}

#[repr(C)]
struct Page {
    message: Message<Piece>,
    bytes: [u8; PAGE as usize],
}

#[inline(always)]
pub fn send(scratch: &mut Scratch, ts: u64, ids: Ids) {
    if volatile(&scratch.leftovers.count) != 0 {
        repeat(MAX_PIECES, move |_| send_next(scratch, ts, ids));
    }
}

#[inline(always)]
fn send_next(scratch: &mut Scratch, ts: u64, ids: Ids) -> bool {
    let Leftovers { count, done, ranges } = &mut scratch.leftovers;
    let range = &mut ranges[opaque(volatile(done)) as usize % MAX_RANGES];
    let [addr, left] = volatile(range);
    let len = left.min(PAGE - addr % PAGE);
    let Some(mut entry) = ring::find_room(Worth::Plain, |ring| ring.reserve::<Page>(0)) else {
        return false;
    };
    let page = entry.as_mut_ptr();
    let len = opaque(len);
    // SAFETY: `page` points into the reserved entry, and no read is longer than `bytes`.
    let is_read = unsafe {
        let header = ring::header(Kind::Piece, ids, ts);
        (&raw mut (*page).message).write(Message { header, body: Piece { addr, len } });
        let bytes = (&raw mut (*page).bytes).cast::<c_void>();
        len <= PAGE && bpf_probe_read_user(bytes, len as u32, addr as *const c_void) == 0
    };
    if is_read {
        *range = [addr.wrapping_add(len), left - len];
    } else {
        // SAFETY: as above. The reader knows no discarded messages, so this one is sent empty.
        unsafe { (*page).message.body.len = 0 };
        scratch.read_failed = 1;
    }
    entry.submit(QUIETLY);
    if !is_read || len == left {
        store(done, volatile(done) + 1);
    }
    volatile(done) < volatile(count)
}
