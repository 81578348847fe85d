//! Context switches and wake-ups.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_ebpf::config::Control;
use tracer_ebpf::wire::{Ids, Switch, TASK_DEAD, Wake};

use crate::arch::{self, Regs};
use crate::kernel::{control, count};
use crate::ring::{self, Worth};
use crate::task::Task;
use crate::{async_tasks, call_folds, confinement, lifecycle, misses, samples, timers};

/// The arguments of `sched_switch`. The task that leaves is still the current one.
#[derive(Clone, Copy)]
pub struct Handover {
    pub prev: Task,
    pub next: Task,
    /// Zero for a preemption.
    pub prev_state: u32,
}

impl Handover {
    #[inline(always)]
    pub fn of(context: &BtfTracePointContext) -> Self {
        // A task that is preempted on its way to sleep already has the sleeping state.
        let preempted = context.arg::<u64>(0) as u8 != 0;
        let prev_state = if preempted { 0 } else { context.arg::<u64>(3) as u32 };
        Self { prev: Task(context.arg(1)), next: Task(context.arg(2)), prev_state }
    }

    /// Whether the registers and memory of the task that leaves may be shown.
    #[inline(always)]
    pub fn can_see_into_prev(self) -> bool {
        !self.prev.is_exiting() && confinement::is_known_to_be_allowed(self.prev)
    }

    /// The ids of the task that comes, and its name if it is not traced, as far as the reader may know them.
    #[inline(always)]
    pub fn describe_next(self) -> (Ids, [u8; 16]) {
        if self.next.is_traced() {
            (self.next.ids(), [0; 16])
        } else if control().flags & Control::CONFINED == 0 {
            (self.next.ids(), self.next.name())
        } else {
            Default::default()
        }
    }

    #[inline(always)]
    pub fn send(self, now: u64, prev_part: u8, next_part: u8) {
        let Self { prev, prev_state, .. } = self;
        let is_sleeper = prev_part == Switch::SENT && prev_state != 0 && self.can_see_into_prev();
        let (next, next_name) = self.describe_next();
        let switch = Switch {
            next,
            running: prev.running_time(),
            runnable: prev.runnable_time(),
            next_name,
            cpu: prev.cpu() as u16,
            prev_part,
            next_part,
            prev_state,
            registers: if is_sleeper { Regs::of(Task::current()).for_unwinding() } else { [0; 4] },
        };
        ring::send_at(now, prev.ids(), Worth::Plain, switch);
        if prev_part == Switch::SENT && prev_state == TASK_DEAD {
            count!(ended);
        }
    }
}

#[btf_tracepoint(function = "sched_switch")]
fn sched_switch(context: BtfTracePointContext) -> u32 {
    let handover @ Handover { prev, next, .. } = Handover::of(&context);
    misses::at_switch(prev, next);
    let (prev_traced, next_traced) = (prev.is_traced(), next.is_traced());
    if !prev_traced && !next_traced {
        return 0;
    }
    timers::set_occupied(prev.cpu(), next_traced);
    let now = ring::now();
    if prev_traced && handover.can_see_into_prev() {
        call_folds::interrupt(prev.global_ids().tid, now);
        async_tasks::tell(now);
        if handover.prev_state != 0 {
            call_folds::catch_up(prev.global_ids().tid, now);
        }
        samples::leaving_cpu(prev, now);
    }
    let part = |is_traced| if is_traced { Switch::SENT } else { Switch::UNTRACED };
    handover.send(now, part(prev_traced), part(next_traced));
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
pub fn woken(context: &BtfTracePointContext) -> u32 {
    let task = Task(context.arg(0));
    if task.is_traced() {
        timers::expect_thread(task.cpu());
        ring::send(task.ids(), Worth::Plain, Wake { by: cause(context), cpu: task.cpu() });
    }
    0
}

/// The traced thread on whose behalf this tracepoint fired, or zero.
#[inline(always)]
pub fn cause(context: &BtfTracePointContext) -> u32 {
    let task = Task::current();
    if task.is_traced() && arch::acts_for(task, context.as_ptr() as u64) {
        task.ids().tid
    } else {
        0
    }
}
