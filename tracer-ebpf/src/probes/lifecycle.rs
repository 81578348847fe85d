//! Births, names and deaths.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_ebpf::config::Control;
use tracer_ebpf::plan::Plan;
use tracer_ebpf::wire::{End, Fork, Rename};

use crate::kernel::{control, count, load, offset};
use crate::ring::{self, Worth};
use crate::task::Task;
use crate::{async_tasks, call_folds, confinement, exchanges, glimpses, peak, traced};

/// The running task has made `child`, which has not run yet.
///
/// This is called at the child's first wake-up rather than at `sched_process_fork`, which can be
/// preempted, and which does not fire for the threads that io_uring makes.
#[inline(always)]
pub fn born(child: Task) {
    let parent = Task::current();
    let mark = traced::mark(parent.global_ids().pid);
    let ids = child.global_ids();
    if ids.tid == ids.pid {
        traced::set(ids.pid, mark);
    }
    if mark != traced::UNTRACED {
        async_tasks::forget(ids.tid);
        ring::send(parent.ids(), Worth::Vital, Fork { child: child.ids() });
    }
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

/// The running task is ending.
#[inline(always)]
pub fn ending() {
    let task = Task::current();
    if !task.is_traced() {
        return;
    }
    count!(ending);
    task.remember_ids();
    let ids = task.ids();
    if let Some(fold) = call_folds::of(task.global_ids().tid) {
        exchanges::release(fold, ring::now());
        call_folds::send_rows(fold, ring::now());
        fold.entered = 0;
    }
    if control().flags & Control::FAULTS != 0 {
        ring::send(ids, Worth::Plain, task.fault_totals());
    }
    // Only its call tells a thread that ends by itself from one that goes with its process.
    if control().flags & Control::LIGHT != 0
        && confinement::is_known_to_be_allowed(task)
        && glimpses::call_of(task).is_some_and(|plan| plan.has(Plan::EXITS))
    {
        glimpses::send_bare(task, ring::now());
    }
    if peak::is_last_thread(task) && confinement::is_known_to_be_allowed(task) {
        peak::send(false);
    }
    let status: i32 = load(task.0, offset!(task_exit_code));
    ring::send(ids, Worth::Vital, End { status: status.into() });
}
