//! Room to put together a message whose length is not known beforehand.

use core::ops::{Deref, DerefMut};

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use tracer_ebpf::capture::{Details, MAX_CAPTURE, MAX_SNIPPET};
use tracer_ebpf::config::SCRATCH_SLOTS;
use tracer_ebpf::wire::{Body, Header};

use crate::kernel::{add_atomically, at_most, opaque, volatile};
use crate::path::PathWalk;
use crate::pieces::Leftovers;
use crate::ring::{self, Message, QUIETLY, Worth};

/// Past the last place where a snippet may begin there is room for two headers and the longest one.
const CAPACITY: usize = (MAX_CAPTURE + MAX_SNIPPET) as usize + 64;

/// On a machine with many CPUs, the tracer gives it fewer slots.
#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(SCRATCH_SLOTS, 0);

/// The sole use of a scratch space, until it is dropped.
///
/// A probe stays on its CPU, but it may be preempted, and another probe may run there meanwhile. So
/// each one counts itself in, and has the space only if it then finds itself alone.
pub struct Claim(&'static mut Scratch);

impl Claim {
    /// If every space is taken, the message that needed one is counted as dropped.
    #[inline(always)]
    pub fn new(worth: Worth) -> Option<Self> {
        let Some(scratch) = SCRATCH.get_ptr_mut(claim_slot()) else {
            ring::count_drop(worth);
            return None;
        };
        // SAFETY: `claim_slot` has made the space ours alone. Any bytes are a `Scratch`.
        Some(Self(unsafe { &mut *scratch }))
    }
}

/// Returns [`SCRATCH_SLOTS`] if none is free.
#[inline(never)]
fn claim_slot() -> u32 {
    for slot in 0..SCRATCH_SLOTS {
        let Some(scratch) = SCRATCH.get_ptr_mut(slot) else { break };
        // SAFETY: the pointer is to a map's value, and this word is only ever changed atomically.
        let (claims, is_alone) = unsafe {
            let claims = &raw mut (*scratch).claims;
            add_atomically(claims, 1);
            (claims, claims.read_volatile() == 1)
        };
        if is_alone {
            return slot;
        }
        add_atomically(claims, -1);
    }
    SCRATCH_SLOTS
}

impl Drop for Claim {
    #[inline(always)]
    fn drop(&mut self) {
        add_atomically(&raw mut self.0.claims, -1);
    }
}

impl Deref for Claim {
    type Target = Scratch;

    #[inline(always)]
    fn deref(&self) -> &Scratch {
        self.0
    }
}

impl DerefMut for Claim {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Scratch {
        self.0
    }
}

#[repr(C)]
pub struct Scratch {
    claims: u64,
    /// The call's arguments, its result and the stack pointer.
    pub args: [u64; 8],
    pub steps_due: u32,
    /// Of the first step that is due.
    pub round: u32,
    pub stack_wanted: u32,
    pub read_failed: u32,
    pub area_wanted: u64,
    /// The run of adjacent areas that `exec` is walking.
    pub run: core::ops::Range<u64>,
    pub junction: u64,
    pub details: Details,
    pub leftovers: Leftovers,
    pub walk: PathWalk,
    len: u64,
    bytes: [u8; CAPACITY],
}

impl Scratch {
    /// Makes ready to follow the plan of a call.
    #[inline(always)]
    pub fn set_args(&mut self, [a, b, c, d, e, f]: [u64; 6], ret: i64, sp: u64) {
        self.args = [a, b, c, d, e, f, ret as u64, sp];
        self.stack_wanted = 0;
        self.area_wanted = 0;
        self.read_failed = 0;
        self.leftovers.clear();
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
        match self.bytes.get(..at_most::<CAPACITY>(volatile(&self.len)) as usize) {
            Some(message) => {
                ring::find_room(worth, |ring| ring.output::<[u8]>(message, QUIETLY).ok());
            }
            None => ring::count_drop(worth),
        }
    }
}
