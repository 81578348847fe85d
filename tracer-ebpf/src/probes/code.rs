//! Under `--light`: the code that a process maps, reported when it first touches that code.
//!
//! No probe sees the call that loads a library, and by the time that the tracer reads `/proc`, the
//! library may have been replaced, or the process have crashed. But no code runs before a page fault.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};
use tracer_ebpf::wire::Kind;

use crate::arch::Regs;
use crate::kernel::{load, offset, read, store, volatile};
use crate::ring::Worth;
use crate::scratch::{Claim, Scratch};
use crate::task::Task;
use crate::{areas, exec, path};

const VM_EXEC: u64 = 4;
const SMALLEST_PAGE: u64 = 4096;
const REPORTED_SLOTS: u32 = 1024;

/// The area of the last fault that was in no file's code. A run of faults there needs no second look.
#[map]
static LAST_DATA: PerCpuArray<[u64; 2]> = PerCpuArray::with_max_entries(1, 0);

/// By a hash of the image and the address: that hash, and the file that was last reported there.
#[map]
static REPORTED_CODE: Array<[u64; 2]> = Array::with_max_entries(REPORTED_SLOTS, 0);

#[inline(always)]
pub fn faulted(addr: u64) {
    // The loader reads a library's first page, and that can bring in its code with no fault of its own.
    let is_fetch = (addr ^ Regs::of(Task::current()).ip()) < SMALLEST_PAGE;
    if !is_fetch && LAST_DATA.get(0).is_some_and(|&[start, end]| (start..end).contains(&addr)) {
        return;
    }
    if let Some(mut scratch) = Claim::new(Worth::Plain) {
        // If another thread holds the lock on the areas, a later fault will do.
        areas::visit(addr, report_if_new_code, &mut scratch);
    }
}

extern "C" fn report_if_new_code(_task: u64, vma: u64, scratch: &mut &mut Scratch) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let (start, file): (u64, u64) = (read(vma + offset!(vma_start)), read(vma + offset!(vma_file)));
    if file == 0 || read::<u64>(vma + offset!(vma_flags)) & VM_EXEC == 0 {
        if let Some(last) = LAST_DATA.get_ptr_mut(0) {
            // SAFETY: the pointer is to this CPU's own value in a map.
            unsafe { *last = [start, read(vma + offset!(vma_end))] };
        }
        return 0;
    }
    let task = Task::current();
    let image = u64::from(task.global_ids().pid) << 40 ^ load::<u64>(task.0, offset!(task_exec_id));
    let key = (image ^ start).wrapping_mul(GOLDEN_RATIO);
    let index = (key >> (64 - REPORTED_SLOTS.ilog2())) as u32;
    let Some(slot) = REPORTED_CODE.get_ptr_mut(index) else { return 0 };
    // SAFETY: the pointer is to a map's value. A torn pair only has the code reported once more.
    let [reported_key, reported_file] = unsafe { &mut *slot };
    let id = path::file_id(file);
    if volatile(reported_key) != key || volatile(reported_file) != id {
        store(reported_key, key);
        store(reported_file, id);
        exec::send_area(scratch, vma, Kind::Code, Worth::Plain);
    }
    0
}
