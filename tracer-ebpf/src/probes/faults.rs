//! Page faults in user code. Attached only on request.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_ebpf::wire::{Fault, FaultTotals};

use crate::ring::{self, Worth};
use crate::{async_tasks, confinement, notes};

/// This runs before the fault is handled. Only the thread's next totals say whether it was major.
#[btf_tracepoint(function = "page_fault_user")]
fn page_fault_user(context: BtfTracePointContext) -> u32 {
    if let Some(task) = confinement::current_if_allowed() {
        let FaultTotals { minor, major } = task.fault_totals();
        let now = ring::now();
        async_tasks::tell(now);
        ring::send_at(
            now,
            task.ids(),
            Worth::Plain,
            Fault { addr: context.arg(0), error_code: context.arg(2), minor, major },
        );
        let tid = task.global_ids().tid;
        if let Some(note) = notes::of(tid) {
            note.faulted = tid;
        }
    }
    0
}
