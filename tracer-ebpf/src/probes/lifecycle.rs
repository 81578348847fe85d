//! Births, names and deaths.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_ebpf::config::Control;
use tracer_ebpf::wire::{End, Fork, Rename};

use crate::kernel::{control, count, load, offset};
use crate::ring::{self, Worth};
use crate::task::Task;
use crate::traced;

#[btf_tracepoint(function = "sched_process_fork")]
fn sched_process_fork(context: BtfTracePointContext) -> u32 {
    let (parent, child) = (Task(context.arg(0)), Task(context.arg(1)));
    let is_traced = parent.is_traced();
    let ids = child.global_ids();
    if ids.tid == ids.pid {
        traced::set(ids.pid, is_traced);
    }
    if is_traced {
        ring::send(parent.ids(), Worth::Vital, Fork { child: child.ids() });
    }
    0
}

/// The task still has its old name here.
#[btf_tracepoint(function = "task_rename")]
fn task_rename(context: BtfTracePointContext) -> u32 {
    let task = Task(context.arg(0));
    if task.is_traced() {
        let mut name = [0; 16];
        // SAFETY: the helper writes at most 16 bytes.
        unsafe {
            bpf_probe_read_kernel_str(
                name.as_mut_ptr().cast(),
                16,
                context.arg::<u64>(1) as *const _,
            )
        };
        ring::send(task.ids(), Worth::Vital, Rename { name });
    }
    0
}

#[btf_tracepoint(function = "sched_process_exit")]
fn sched_process_exit(context: BtfTracePointContext) -> u32 {
    let task = Task(context.arg(0));
    if task.is_traced() {
        count!(ending);
        task.remember_ids();
        let ids = task.ids();
        if control().flags & Control::FAULTS != 0 {
            ring::send(ids, Worth::Plain, task.fault_totals());
        }
        ring::send(
            ids,
            Worth::Vital,
            End { status: load::<i32>(task.0, offset!(task_exit_code)).into() },
        );
    }
    0
}
