//! Looks up two things in the kernel's memory for the tracer, on kernels that preempt probes.
//!
//! It is a task iterator only because that is a program which the tracer can run on demand, in its
//! own context, where its descriptors can be followed to the kernel's objects.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_ebpf::config::{Inspection, PERF_TRACEPOINTS, PREEMPTIBLE_PROBES};

use crate::kernel::{offset, read, repeat, store, volatile};
use crate::misses;
use crate::task::Task;

/// Several times as many trace events as a kernel with many modules has.
const MAX_EVENTS: u32 = 1 << 16;

#[map]
static INSPECTION: Array<Inspection> = Array::with_max_entries(1, 0);

/// `context` is a `bpf_iter__task`. The work is done once, at the end, where its task is null.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn inspect(context: *mut c_void) -> u32 {
    let task: u64 = BtfTracePointContext::new(context).arg(1);
    if task != 0 {
        return 0;
    }
    let Some(inspection) = INSPECTION.get_ptr_mut(0) else { return 0 };
    // SAFETY: a map's value lives as long as the program, and only this program writes this one.
    let inspection = unsafe { &mut *inspection };
    find_tracepoint_ids(inspection);
    for probe in 0..PREEMPTIBLE_PROBES {
        let program = object_behind(inspection.probe_fds[probe]);
        if program != 0 {
            let stats: u64 = read(program + offset!(prog_stats));
            misses::watch(probe, stats + offset!(stats_misses));
        }
    }
    0
}

/// perf takes a tracepoint by a number that only tracefs tells, and only to root. But all trace
/// events are on one circular list, so any one of them leads to the others.
#[inline(always)]
fn find_tracepoint_ids(inspection: &mut Inspection) {
    let any_event = object_behind(inspection.any_event_fd);
    if any_event == 0 {
        return;
    }
    let first: u64 = read(any_event + offset!(perf_event_call));
    store(&mut inspection.cursor, first);
    repeat(MAX_EVENTS, |_| {
        let event = volatile(&inspection.cursor);
        let name = tracepoint_name(event);
        for wanted in 0..PERF_TRACEPOINTS {
            let [a, b, c] = inspection.names[wanted];
            if (name[0] ^ a) | (name[1] ^ b) | (name[2] ^ c) == 0 {
                inspection.ids[wanted] = read(event + offset!(call_id));
            }
        }
        let next = read::<u64>(event + offset!(call_list)) - offset!(call_list);
        store(&mut inspection.cursor, next);
        next != first
    });
}

/// Zeros for the list's head and for events that are not tracepoints, where the pointers lead nowhere.
#[inline(always)]
fn tracepoint_name(event: u64) -> [u64; 3] {
    let tracepoint: u64 = read(event + offset!(call_tracepoint));
    let text: u64 = read(tracepoint + offset!(tracepoint_name));
    let mut name = [0; 3];
    // SAFETY: the helper writes no more than the size that it is given.
    unsafe {
        bpf_probe_read_kernel_str(
            name.as_mut_ptr().cast(),
            size_of_val(&name) as u32,
            text as *const c_void,
        )
    };
    name
}

/// The perf event or program that one of the tracer's descriptors stands for, or zero.
#[inline(always)]
fn object_behind(fd: i32) -> u64 {
    read(Task::current().file(fd) + offset!(file_private))
}
