//! The entry and exit of every system call.

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_ebpf::plan::{PLANNED_CALLS, Plan};
use tracer_ebpf::wire::{Enter, Exit, Getter, Kind, Number};

use crate::kernel::volatile;
use crate::ring::{self, Worth};
use crate::scratch::{Owner, Scratch};
use crate::task::Task;
use crate::x86_64::Regs;
use crate::{capture, notes, stack};

/// The last one is for every call that has none of its own.
#[map]
static PLANS: Array<Plan> = Array::with_max_entries(PLANNED_CALLS + 1, 0);

#[inline(always)]
fn plan(number: Number) -> Option<&'static Plan> {
    PLANS.get(if number.compat == 0 { number.nr.min(PLANNED_CALLS) } else { PLANNED_CALLS })
}

#[inline(always)]
fn worth(plan: &Plan) -> Worth {
    if plan.has(Plan::VITAL) { Worth::Vital } else { Worth::Plain }
}

#[btf_tracepoint(function = "sys_enter")]
fn sys_enter(context: BtfTracePointContext) -> u32 {
    enter(Regs(context.arg(0)));
    0
}

#[btf_tracepoint(function = "sys_exit")]
fn sys_exit(context: BtfTracePointContext) -> u32 {
    exit(Regs(context.arg(0)), context.arg(1));
    0
}

#[inline(always)]
fn enter(regs: Regs) -> Option<()> {
    let task = Task::current_if_traced()?;
    let number = regs.number(task);
    let plan = plan(number).filter(|plan| !plan.has(Plan::SKIP))?;
    let tid = task.global_ids().tid;
    let note = notes::of(tid)?;
    note.between_calls = 0;
    if notes::take(&mut note.faulted, tid) {
        ring::send(task.ids(), Worth::Plain, task.fault_totals());
    }
    if plan.has(Plan::GETTER) {
        (note.in_getter, note.entered) = (tid, ring::now());
        return None;
    }
    let ids = task.ids();
    let body = Enter { number, args: regs.args(number), sp: regs.sp() };
    let scratch = Scratch::of(Owner::Enter)?;
    set_args(scratch, body.args, 0, body.sp);
    let due = capture::due(scratch, &plan.entry, plan.entry_steps);
    if due == 0 {
        ring::send(ids, worth(plan), body);
        return None;
    }
    scratch.begin(body);
    capture::follow(scratch, &plan.entry, due);
    if volatile(&scratch.read_failed) != 0 {
        note.must_reread = tid;
    }
    stack::send(ids, regs, volatile(&scratch.stack_wanted));
    scratch.send(ring::header(Kind::Enter, ids, ring::now()), worth(plan));
    None
}

#[inline(always)]
fn exit(regs: Regs, ret: i64) -> Option<()> {
    let task = Task::current_if_traced()?;
    let number = regs.number(task);
    // A return from a signal handler has no number any more, and is never skipped.
    let plan = plan(number).filter(|plan| !plan.has(Plan::SKIP) || number.nr == u32::MAX)?;
    let (tid, ids) = (task.global_ids().tid, task.ids());
    let note = notes::of(tid)?;
    // A call that seccomp refuses has an exit alone. So has a child's return from its parent's clone.
    let was_refused = core::mem::replace(&mut note.between_calls, tid) == tid
        && (ret != 0 || !plan.has(Plan::VITAL));
    if was_refused {
        ring::send(ids, worth(plan), Enter { number, args: regs.args(number), sp: regs.sp() });
        note.must_reread = tid;
    } else if plan.has(Plan::GETTER) {
        let entered = note.entered;
        if notes::take(&mut note.in_getter, tid) {
            let now = ring::now();
            let duration = now.saturating_sub(entered).min(u32::MAX.into()) as u32;
            let getter = Getter { nr: number.nr, duration, ret, sp: regs.sp() };
            ring::send_at(now, ids, Worth::Plain, getter);
        } else {
            ring::count_drop(Worth::Plain);
        }
        return None;
    }
    // A probe cannot fault a page in, but by now the call itself has.
    let rereads = if notes::take(&mut note.must_reread, tid) { plan.entry_steps } else { 0 };
    let scratch = Scratch::of(Owner::Exit)?;
    set_args(scratch, regs.args(number), ret, regs.sp());
    let due = capture::due(scratch, &plan.exit, plan.exit_steps);
    if due == 0 && rereads == 0 {
        ring::send(ids, worth(plan), Exit { number, ret });
        return None;
    }
    // Read first, so that the call's duration leaves out what is copied at either end.
    let header = ring::header(Kind::Exit, ids, ring::now());
    scratch.begin(Exit { number, ret });
    capture::follow(scratch, &plan.exit, due);
    let due = capture::due(scratch, &plan.entry, rereads);
    capture::follow(scratch, &plan.entry, due);
    scratch.send(header, worth(plan));
    None
}

#[inline(always)]
fn set_args(scratch: &mut Scratch, [a, b, c, d, e, f]: [u64; 6], ret: i64, sp: u64) {
    scratch.args = [a, b, c, d, e, f, ret as u64, sp];
    (scratch.stack_wanted, scratch.read_failed) = (0, 0);
}
