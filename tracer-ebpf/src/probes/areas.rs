//! The running task's virtual memory areas.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_find_vma;

use crate::scratch::Scratch;
use crate::task::Task;

/// The results of [`visit`]. Any other means that another thread holds the lock on the areas.
pub const FOUND: i64 = 0;
pub const NO_AREA: i64 = -2;

pub type Visitor = extern "C" fn(task: u64, vma: u64, scratch: &mut &mut Scratch) -> u64;

/// Calls `visitor` for the area at `addr`, if there is one.
#[inline(always)]
pub fn visit(addr: u64, visitor: Visitor, mut scratch: &mut Scratch) -> i64 {
    let task = Task::current().0 as *mut _;
    // SAFETY: the kernel calls `visitor` at most once, before it returns, with the pointer to `scratch`.
    unsafe { bpf_find_vma(task, addr, visitor as *mut c_void, (&raw mut scratch).cast(), 0) }
}
