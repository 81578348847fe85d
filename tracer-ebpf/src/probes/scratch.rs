//! Room to put together a message whose length is not known beforehand.

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use tracer_ebpf::capture::{MAX_CAPTURE, MAX_SNIPPET};
use tracer_ebpf::wire::{Body, Header};

use crate::kernel::{opaque, volatile};
use crate::path::PathWalk;
use crate::ring::{self, Message, QUIETLY, Worth};

/// Past the last place where a snippet may begin there is room for two headers and the longest one.
const CAPACITY: usize = (MAX_CAPTURE + MAX_SNIPPET) as usize + 64;

/// The kernel never runs one program twice at once on a CPU, even where it preempts programs. So
/// with a scratch space for each program and CPU, no thread's data can land in another's message.
#[derive(Clone, Copy)]
pub enum Owner {
    Enter,
    Exit,
    Exec,
}

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(Owner::Exec as u32 + 1, 0);

#[repr(C)]
pub struct Scratch {
    /// The call's arguments, its result and the stack pointer.
    pub args: [u64; 8],
    pub steps_due: u32,
    pub stack_wanted: u32,
    pub read_failed: u32,
    /// The run of adjacent areas that `exec` is walking.
    pub run: core::ops::Range<u64>,
    pub walk: PathWalk,
    len: u64,
    bytes: [u8; CAPACITY],
}

impl Scratch {
    #[inline(always)]
    pub fn of(owner: Owner) -> Option<&'static mut Self> {
        // SAFETY: see `Owner` for why the reference is unique. Any bytes are a `Scratch`.
        SCRATCH.get_ptr_mut(owner as u32).map(|scratch| unsafe { &mut *scratch })
    }

    /// Starts a message, whose tail is empty so far.
    #[inline(always)]
    pub fn begin<B: Body>(&mut self, body: B) {
        let message = self.bytes.as_mut_ptr().cast::<Message<B>>();
        // SAFETY: `bytes` follows a `u64`, so it is aligned, and it is larger than any message.
        unsafe { (&raw mut (*message).body).write(body) };
        self.len = size_of::<Message<B>>() as u64;
    }

    /// Where the next snippet goes, unless the message is full.
    #[inline(always)]
    pub fn end(&mut self) -> Option<*mut u8> {
        let len = opaque(volatile(&self.len));
        (len < MAX_CAPTURE.into()).then(|| self.bytes.as_mut_ptr().wrapping_add(len as usize))
    }

    #[inline(always)]
    pub fn grow(&mut self, bytes: u64) {
        self.len = volatile(&self.len) + bytes;
    }

    #[inline(always)]
    pub fn send(&mut self, header: Header, worth: Worth) {
        // SAFETY: as in `begin`, which left room for the header.
        unsafe { self.bytes.as_mut_ptr().cast::<Header>().write(header) };
        match self.bytes.get(..opaque(volatile(&self.len)) as usize) {
            Some(message) => {
                ring::find_room(worth, |ring| ring.output::<[u8]>(message, QUIETLY).ok());
            }
            None => ring::count_drop(worth),
        }
    }
}
