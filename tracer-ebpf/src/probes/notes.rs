//! What a thread's entry probe leaves for its exit probe.
//!
//! Threads whose tids collide share a note. Each note names its owner, so the loser finds none.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_ebpf::wire::Arrival;

const SLOTS: u32 = 4096;

#[map]
static NOTES: Array<Note> = Array::with_max_entries(SLOTS, 0);

#[repr(C)]
pub struct Note {
    /// The thread that entered its call at `entered`. Only sampled calls are noted.
    pub in_call: u32,
    /// The thread whose arguments were not in memory yet when it entered its call.
    pub must_reread: u32,
    pub entered: u64,
    /// The thread that has faulted since its totals were last sent.
    pub faulted: u32,
    /// The thread that has returned from a call, and entered none since.
    pub between_calls: u32,
    /// Of the socket that the call reads.
    pub arrival: Arrival,
    /// The burst in which the call was entered, and how often the thread had slept when its last call ended.
    pub burst: u32,
    pub sleeps: u32,
    /// The same for a getter, which is lost if its note is. Apart from the rest, only another getter at that
    /// very moment can take it.
    pub getter_entered: u64,
    pub in_getter: u32,
    /// A cache line each, since neighbouring tids run side by side.
    _padding: [u32; 3],
}

#[inline(always)]
pub fn of(tid: u32) -> Option<&'static mut Note> {
    // SAFETY: map values live as long as the program, and any bytes are a `Note`.
    NOTES.get_ptr_mut(tid % SLOTS).map(|note| unsafe { &mut *note })
}

/// Clears `field` if it is `tid`'s, and says whether it was.
#[inline(always)]
pub fn take(field: &mut u32, tid: u32) -> bool {
    let owned = *field == tid;
    if owned {
        *field = 0;
    }
    owned
}
