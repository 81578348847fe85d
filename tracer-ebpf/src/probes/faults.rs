//! Page faults in user code. Attached only on request.
//!
//! The probe runs before a fault is handled. Only the thread's next totals say whether it was major.

use tracer_ebpf::wire::{Fault, FaultTotals};

use crate::ring::{self, Worth};
use crate::task::Task;
use crate::{async_tasks, confinement, notes};

#[cfg(bpf_target_arch = "x86_64")]
#[aya_ebpf::macros::btf_tracepoint(function = "page_fault_user")]
fn page_fault_user(context: aya_ebpf::programs::BtfTracePointContext) -> u32 {
    if let Some(task) = confinement::current_if_allowed() {
        send(task, context.arg(0), context.arg(2));
    }
    0
}

/// arm64 has no such tracepoint, so this is attached to perf's counter of faults.
#[cfg(bpf_target_arch = "aarch64")]
#[aya_ebpf::macros::perf_event]
fn page_fault_user(context: aya_ebpf::programs::PerfEventContext) -> u32 {
    use aya_ebpf::EbpfContext;

    use crate::arch::{PERF_EVENT_ADDR, Regs};

    let (task, context) = (Task::current(), context.as_ptr() as u64);
    if Regs(context).is_in_user_mode() && confinement::is_known_to_be_allowed(task) {
        send(task, crate::kernel::load(context, PERF_EVENT_ADDR), Fault::UNKNOWN_CAUSE);
    }
    0
}

#[inline(always)]
fn send(task: Task, addr: u64, error_code: u64) {
    let FaultTotals { minor, major } = task.fault_totals();
    let now = ring::now();
    async_tasks::tell(now);
    ring::send_at(now, task.ids(), Worth::Plain, Fault { addr, error_code, minor, major });
    let tid = task.global_ids().tid;
    if let Some(note) = notes::of(tid) {
        note.faulted = tid;
    }
}
