//! Signals, as they are sent and as they arrive.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_ebpf::wire::{Signal, SignalSent};

use crate::kernel::read;
use crate::ring::{self, Worth};
use crate::task::Task;
use crate::x86_64::Regs;
use crate::{sched, stack};

const SIGABRT: u32 = 6;
const SIGBUS: u32 = 7;
const SIGKILL: u32 = 9;
const SIGSEGV: u32 = 11;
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
    let Some(task) = Task::current_if_traced().filter(|_| signo != SIGKILL) else { return 0 };
    let (ids, regs) = (task.ids(), Regs::of(task));
    if matches!(signo, SIGSEGV | SIGBUS | SIGABRT) {
        stack::send(ids, regs, stack::DEEPEST);
    }
    ring::send(
        ids,
        Worth::Plain,
        Signal { info: info(&context), sp: regs.sp(), handler: read(context.arg(2)) },
    );
    0
}

/// The kernel's own signals come with a small constant in place of a pointer.
#[inline(always)]
fn info(context: &BtfTracePointContext) -> [u64; 6] {
    match read::<[u64; 6]>(context.arg(1)) {
        [0, ..] => [context.arg::<u64>(0) as u32 as u64, SI_KERNEL, 0, 0, 0, 0],
        // The half word after `si_code` is padding.
        [head, code, a, b, c, d] => [head, code as u32 as u64, a, b, c, d],
    }
}
