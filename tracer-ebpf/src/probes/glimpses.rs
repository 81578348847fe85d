//! Under `--light`, the call that a thread is in when it sleeps, wakes another, spawns or ends.
//!
//! No probe has seen that call begin, but the thread's saved registers still have its arguments.

use tracer_ebpf::plan::Plan;
use tracer_ebpf::wire::{CallOver, Enter, Kind};

use crate::arch::Regs;
use crate::kernel::volatile;
use crate::ring::{self, Worth};
use crate::scratch::Claim;
use crate::task::Task;
use crate::{capture, stack, syscalls};

/// The plan of the call that `task` is in, if it is in one that is wanted.
#[inline(always)]
pub fn call_of(task: Task) -> Option<&'static Plan> {
    let number = Regs::of(task).number(task);
    syscalls::plan(number).filter(|plan| number.nr != u32::MAX && !plan.has(Plan::SKIP))
}

#[inline(always)]
fn entry(task: Task) -> Enter {
    let regs = Regs::of(task);
    let number = regs.number(task);
    Enter { number, args: regs.args(number), sp: regs.sp() }
}

/// With its arguments alone.
#[inline(never)]
pub fn send_bare(task: Task, ts: u64) -> u32 {
    if let Some(plan) = call_of(task) {
        ring::send_at(ts, task.ids(), syscalls::worth(plan), entry(task));
    }
    0
}

/// With what its arguments point at. `task` must have the memory of the running task.
#[inline(always)]
pub fn send_with_memory(task: Task, ts: u64) -> Option<()> {
    let plan = call_of(task)?;
    let mut scratch = Claim::new(syscalls::worth(plan))?;
    let body = entry(task);
    scratch.set_args(body.args, 0, body.sp);
    scratch.begin(body);
    capture::follow_plain_steps(&mut scratch, plan);
    stack::send(ts, task.ids(), Regs::of(task), volatile(&scratch.stack_wanted));
    scratch.send(ring::header(Kind::Enter, task.ids(), ts), syscalls::worth(plan));
    Some(())
}

/// The running task goes on, so nothing more will be known of its call.
#[inline(always)]
pub fn send_end(ts: u64) {
    ring::send_at(ts, Task::current().ids(), Worth::Plain, CallOver {});
}
