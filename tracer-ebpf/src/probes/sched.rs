//! Context switches and wake-ups.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_ebpf::config::{ABSENT, Control};
use tracer_ebpf::wire::{Ids, Switch, TASK_DEAD, Wake};

use crate::kernel::{control, count, load, offset};
use crate::ring::{self, Worth};
use crate::task::Task;
use crate::x86_64::{self, Regs};
use crate::{async_tasks, confinement, lifecycle, misses, samples};

#[btf_tracepoint(function = "sched_switch")]
fn sched_switch(context: BtfTracePointContext) -> u32 {
    let (prev, next) = (Task(context.arg(1)), Task(context.arg(2)));
    misses::at_switch(prev, next);
    let (prev_traced, next_traced) = (prev.is_traced(), next.is_traced());
    if !prev_traced && !next_traced {
        return 0;
    }
    // A task that is preempted on its way to sleep already has the sleeping state.
    let preempted = context.arg::<u64>(0) as u8 != 0;
    let prev_state = if preempted { 0 } else { context.arg::<u64>(3) as u32 };
    let (now, mut registers) = (ring::now(), [0; 3]);
    if prev_traced && !prev.is_exiting() && confinement::is_known_to_be_allowed(prev) {
        async_tasks::tell(now);
        samples::leaving_cpu(prev, now);
        if prev_state != 0 {
            let regs = Regs::of(Task::current());
            registers = [regs.ip(), regs.sp(), regs.fp()];
        }
    }
    let may_name_next = next_traced || control().flags & Control::CONFINED == 0;
    let counts_waiting = offset!(task_runnable) != ABSENT.into();
    let switch = Switch {
        next: if may_name_next { next.ids() } else { Ids::default() },
        running: load(prev.0, offset!(task_running)),
        runnable: if counts_waiting { load(prev.0, offset!(task_runnable)) } else { u64::MAX },
        next_name: if may_name_next && !next_traced { next.name() } else { [0; 16] },
        cpu: prev.cpu() as u16,
        prev_traced: prev_traced.into(),
        next_traced: next_traced.into(),
        prev_state,
        registers,
    };
    ring::send_at(now, prev.ids(), Worth::Plain, switch);
    if prev_traced && switch.prev_state == TASK_DEAD {
        count!(ended);
    }
    0
}

/// Unlike `sched_wakeup`, this runs on the waker's CPU, so the waker is known.
#[btf_tracepoint(function = "sched_waking")]
fn sched_waking(context: BtfTracePointContext) -> u32 {
    woken(&context)
}

#[btf_tracepoint(function = "sched_wakeup_new")]
fn sched_wakeup_new(context: BtfTracePointContext) -> u32 {
    lifecycle::born(Task(context.arg(0)));
    woken(&context)
}

#[inline(always)]
fn woken(context: &BtfTracePointContext) -> u32 {
    let task = Task(context.arg(0));
    if task.is_traced() {
        ring::send(task.ids(), Worth::Plain, Wake { by: cause(context), cpu: task.cpu() });
    }
    0
}

/// The traced thread on whose behalf this tracepoint fired, or zero.
#[inline(always)]
pub fn cause(context: &BtfTracePointContext) -> u32 {
    let task = Task::current();
    if task.is_traced() && x86_64::acts_for(task, context.as_ptr() as u64) {
        task.ids().tid
    } else {
        0
    }
}
