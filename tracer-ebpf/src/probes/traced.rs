//! The set of traced processes, by global pid.
//!
//! An array costs an untraced task a few instructions, where a hash look-up cost it 100 ns. Nothing
//! is removed at exit: every new process has its byte written, so a reused pid starts afresh.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_ebpf::config::{PID_LIMIT, PIDS_PER_ENTRY};

#[map]
static TRACED: Array<[u8; PIDS_PER_ENTRY as usize]> =
    Array::with_max_entries(PID_LIMIT / PIDS_PER_ENTRY, 0);

#[inline(always)]
pub fn contains(pid: u32) -> bool {
    TRACED
        .get(pid / PIDS_PER_ENTRY)
        .is_some_and(|entry| entry[(pid % PIDS_PER_ENTRY) as usize] != 0)
}

#[inline(always)]
pub fn set(pid: u32, traced: bool) {
    if let Some(entry) = TRACED.get_ptr_mut(pid / PIDS_PER_ENTRY) {
        // SAFETY: the index is within the entry, and a byte is stored whole.
        unsafe { (*entry)[(pid % PIDS_PER_ENTRY) as usize] = traced.into() };
    }
}
