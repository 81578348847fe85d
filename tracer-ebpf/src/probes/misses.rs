//! Counts the probe runs that the kernel has skipped for a traced thread.
//!
//! The kernel never runs one program twice at once on a CPU. If a task is preempted inside a probe,
//! that probe is skipped for every other task on the CPU until the first one is back. The kernel
//! counts the skips for each program and CPU, but not for each task. So we read its counters at
//! every context switch: what they have gained since the last one belongs to the task that leaves.

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use tracer_ebpf::config::PREEMPTIBLE_PROBES;
use tracer_ebpf::plan::Plan;
use tracer_ebpf::wire::Missed;

use crate::arch::Regs;
use crate::kernel::{STATE, offset, read, state, untyped};
use crate::ring::{self, Worth};
use crate::syscalls;
use crate::task::Task;

#[map]
static SLICE: PerCpuArray<Slice> = PerCpuArray::with_max_entries(1, 0);

/// The time slice that is under way on one CPU.
#[repr(C)]
struct Slice {
    /// The kernel's counters when it began: call entries, call exits, and all other probes together.
    misses: [u64; 3],
    /// Its thread has been in a call that the model cannot do without.
    had_vital_call: u64,
}

#[inline(always)]
fn slice() -> Option<&'static mut Slice> {
    // SAFETY: a map's value lives as long as the program, and any bytes are a `Slice`.
    SLICE.get_ptr_mut(0).map(|slice| unsafe { &mut *slice })
}

/// `counter` is a per-CPU pointer. All per-CPU data lies at the same distances on every CPU, so we
/// keep its distance from our own map's value, which each CPU can look up.
#[inline(always)]
pub fn watch(probe: usize, counter: u64) {
    let own: u64 = read(untyped(&raw const SLICE as u64) + offset!(array_per_cpu));
    // SAFETY: a whole word is stored, before any probe that reads it is attached.
    unsafe { (&raw mut STATE.miss_counters[probe]).write_volatile(counter.wrapping_sub(own)) };
}

#[inline(always)]
pub fn note_vital_call() {
    if let Some(slice) = slice() {
        slice.had_vital_call = 1;
    }
}

#[inline(always)]
pub fn at_switch(prev: Task, next: Task) {
    let distances = state!(miss_counters);
    let Some(slice) = slice() else { return };
    if distances[0] == 0 {
        return;
    }
    let base = untyped(&raw const *slice as u64);
    let counter = |probe: usize| read::<u64>(base.wrapping_add(distances[probe]));
    let now = [counter(0), counter(1), (2..PREEMPTIBLE_PROBES).map(counter).sum()];
    let [entries, exits, others] = [0, 1, 2].map(|kind| now[kind] - slice.misses[kind]);
    let count = entries + exits + others;
    if count > 0 && prev.is_traced() {
        // While one of the two call probes runs, we know which calls were made.
        let is_vital = slice.had_vital_call != 0 || (entries > 0 && exits > 0) || others > 0;
        ring::send(prev.ids(), Worth::Vital, Missed { count, vital: is_vital.into() });
    }
    slice.misses = now;
    slice.had_vital_call = (next.is_traced() && is_in_vital_call(next)).into();
}

#[inline(always)]
fn is_in_vital_call(task: Task) -> bool {
    syscalls::plan(Regs::of(task).number(task)).is_some_and(|plan| plan.has(Plan::VITAL))
}
