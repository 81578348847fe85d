//! Signals, as they are sent and as they arrive.

use aya_ebpf::helpers::bpf_get_current_uid_gid;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_ebpf::capture::{WHOLE_STACK, is_crash_signal};
use tracer_ebpf::config::Control;
use tracer_ebpf::wire::{Signal, SignalSent};

use crate::arch::Regs;
use crate::kernel::{control, read};
use crate::ring::{self, Worth};
use crate::task::Task;
use crate::{async_tasks, confinement, sched, stack};

const SIGKILL: u32 = 9;
const SIG_IGN: u64 = 1;
const SI_USER: u64 = 0;
const SI_KERNEL: u64 = 0x80;

#[btf_tracepoint(function = "signal_generate")]
fn signal_generate(context: BtfTracePointContext) -> u32 {
    const IGNORED: u32 = 1;
    const ALREADY_PENDING: u32 = 2;
    let task = Task(context.arg(2));
    let result = context.arg::<u64>(4) as u32;
    if task.is_traced() && result != ALREADY_PENDING {
        let sent = SignalSent {
            info: info(&context),
            by: sched::cause(&context),
            ignored: (result == IGNORED).into(),
        };
        ring::send(task.ids(), Worth::Plain, sent);
    }
    0
}

#[btf_tracepoint(function = "signal_deliver")]
fn signal_deliver(context: BtfTracePointContext) -> u32 {
    let signo = context.arg::<u64>(0) as u32;
    // The kernel also ends the threads of an exiting process with SIGKILL, which nobody sent.
    if signo == SIGKILL {
        return 0;
    }
    let Some(task) = confinement::current_if_allowed() else { return 0 };
    let (ids, regs) = (task.ids(), Regs::of(task));
    let handler: u64 = read(context.arg(2));
    let now = ring::now();
    async_tasks::tell(now);
    let is_asked_for = handler > SIG_IGN && control().flags & Control::SIGNAL_STACKS != 0;
    if is_asked_for || is_crash_signal(signo) {
        stack::send(now, ids, regs, WHOLE_STACK);
    }
    ring::send_at(now, ids, Worth::Plain, Signal { info: info(&context), sp: regs.sp(), handler });
    0
}

/// In place of a pointer the kernel may pass a small constant, and fill in the rest only later.
#[inline(always)]
fn info(context: &BtfTracePointContext) -> [u64; 6] {
    const SEND_SIG_NOINFO: u64 = 0;
    let signo = context.arg::<u64>(0) as u32 as u64;
    let pointer: u64 = context.arg(1);
    match read::<[u64; 6]>(pointer) {
        // As from `kill`: the sender is the current task.
        [0, ..] if pointer == SEND_SIG_NOINFO => {
            let uid = bpf_get_current_uid_gid() << 32;
            [signo, SI_USER, uid | u64::from(Task::current().ids().pid), 0, 0, 0]
        }
        [0, ..] => [signo, SI_KERNEL, 0, 0, 0, 0],
        // The half word after `si_code` is padding.
        [head, code, a, b, c, d] => [head, code as u32 as u64, a, b, c, d],
    }
}
