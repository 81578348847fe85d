//! The set of traced processes, as a mark for each global pid.
//!
//! An array costs an untraced task a few instructions, where a hash look-up cost it 100 ns. Nothing
//! is removed at exit: every new process has its mark written, so a reused pid starts afresh.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_ebpf::config::{PID_LIMIT, PIDS_PER_ENTRY};

/// Any other mark is a [`Task::exec_mark`](crate::task::Task::exec_mark).
pub const UNTRACED: u8 = 0;

#[map]
static TRACED: Array<[u8; PIDS_PER_ENTRY as usize]> =
    Array::with_max_entries(PID_LIMIT / PIDS_PER_ENTRY, 0);

#[inline(always)]
pub fn mark(pid: u32) -> u8 {
    let entry = TRACED.get(pid / PIDS_PER_ENTRY);
    entry.map_or(UNTRACED, |entry| entry[(pid % PIDS_PER_ENTRY) as usize])
}

#[inline(always)]
pub fn set(pid: u32, mark: u8) {
    if let Some(entry) = TRACED.get_ptr_mut(pid / PIDS_PER_ENTRY) {
        // SAFETY: the index is within the entry, and a byte is stored whole.
        unsafe { (*entry)[(pid % PIDS_PER_ENTRY) as usize] = mark };
    }
}
