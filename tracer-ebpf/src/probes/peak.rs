//! A process's peak of resident memory, at the last moment at which the kernel knows it.

use tracer_ebpf::config::ABSENT;
use tracer_ebpf::wire::Peak;

use crate::kernel::{offset, read};
use crate::ring::{self, Worth};
use crate::task::Task;

/// The kernel's counters of file, anonymous and shared pages. The one between is of swap.
const RESIDENT_COUNTERS: [u64; 3] = [0, 1, 3];

#[inline(never)]
pub fn send(is_at_exec: bool) -> u32 {
    let task = Task::current();
    let signal: u64 = read(task.0 + offset!(task_signal));
    let peak = Peak {
        since_birth: read(signal + offset!(signal_peak)),
        of_image: if is_at_exec { 0 } else { of_image(read(task.0 + offset!(task_mm))) },
        is_at_exec: is_at_exec.into(),
    };
    ring::send(task.ids(), Worth::Plain, peak);
    0
}

#[inline(always)]
pub fn is_last_thread(task: Task) -> bool {
    read::<u32>(read::<u64>(task.0 + offset!(task_signal)) + offset!(signal_live)) == 0
}

/// Zero if the thread has given up its memory, as it has at its exit on all but the newest kernels.
#[inline(always)]
fn of_image(mm: u64) -> u64 {
    // Before Linux 6.2 each counter is one word.
    let is_plain = offset!(mm_plain_resident) != ABSENT.into();
    let (first, stride) = match is_plain {
        true => (offset!(mm_plain_resident), 8),
        false => (offset!(mm_resident) + offset!(counter_value), offset!(counter_size)),
    };
    let pages = |index: u64| read::<i64>(mm + first + index * stride).max(0) as u64;
    let [file, anonymous, shared] = RESIDENT_COUNTERS;
    let resident = pages(file) + pages(anonymous) + pages(shared);
    resident.max(read(mm + offset!(mm_peak)))
}
