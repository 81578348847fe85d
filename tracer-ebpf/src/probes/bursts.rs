//! Under `--light`, the probes of calls that the tracer attaches for a moment now and then.
//!
//! Once a burst has had its calls, each socket that it has seen still gets the answer to its last turn.
//! Otherwise the slow requests, which matter most, would be the ones that are missed.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_ebpf::plan::Plan;
use tracer_ebpf::wire::Sample;

use crate::arch::Regs;
use crate::kernel::{control, count, load, offset, state};
use crate::task::Task;
use crate::{async_tasks, confinement, notes, ring, samples, sockets, syscalls, whole_calls};

#[btf_tracepoint(function = "sys_enter")]
fn burst_sys_enter(_: BtfTracePointContext) -> u32 {
    enter();
    0
}

#[btf_tracepoint(function = "sys_exit")]
fn burst_sys_exit(_: BtfTracePointContext) -> u32 {
    exit();
    0
}

#[inline(always)]
fn has_had_its_calls() -> bool {
    (state!(burst_calls) as u32).wrapping_sub(control().burst_limit) as i32 >= 0
}

/// The plan and the arguments of the running task's call, if the burst wants it.
#[inline(always)]
fn wanted_call(task: Task) -> Option<(&'static Plan, [u64; 6])> {
    if !confinement::is_known_to_be_allowed(task) {
        return None;
    }
    let regs = Regs::of(task);
    let number = regs.number(task);
    let (plan, args) =
        (syscalls::plan(number).filter(|it| it.has(Plan::IN_BURSTS))?, regs.args(number));
    let ends_turn = || {
        let mark = sockets::mark(task, args[0] as i32).filter(|_| plan.has(Plan::TRANSFERS));
        mark.is_some_and(|it| {
            it.burst == control().burst as u16 && (it.was_read != 0) != plan.has(Plan::RECEIVES)
        })
    };
    (!has_had_its_calls() || ends_turn()).then_some((plan, args))
}

#[inline(always)]
fn enter() -> Option<()> {
    let task = Task::current();
    let (plan, [fd, ..]) = wanted_call(task)?;
    let (tid, now) = (task.global_ids().tid, ring::now());
    let note = notes::of(tid)?;
    (note.in_call, note.entered, note.burst) = (tid, now, control().burst);
    if plan.has(Plan::RECEIVES) {
        sockets::note_arrival(note, fd as i32, now);
    }
    None
}

#[inline(always)]
fn exit() -> Option<()> {
    let task = Task::current();
    let (plan, [fd, second, ..]) = wanted_call(task)?;
    let (tid, now, burst) = (task.global_ids().tid, ring::now(), control().burst);
    let note = notes::of(tid)?;
    // A thread may have been asleep in this call since before the burst.
    if !notes::take(&mut note.in_call, tid) || note.burst != burst {
        (note.entered, note.arrival) = (now, Default::default());
    }
    let (is_last, result) = (has_had_its_calls(), Regs::of(task).result());
    if result > 0 && sockets::has_carried_bytes(plan, fd as i32, result) {
        let mark = sockets::mark(task, fd as i32)?;
        count!(open_turns, i64::from(!is_last) - i64::from(mark.burst == burst as u16));
        (mark.burst, mark.was_read) =
            (if is_last { 0 } else { burst as u16 }, plan.has(Plan::RECEIVES).into());
    } else if is_last {
        return None;
    }
    count!(burst_calls);
    let sleeps = load::<u64>(task.0, offset!(task_sleeps)) as u32;
    let has_slept = core::mem::replace(&mut note.sleeps, sleeps) != sleeps;
    async_tasks::tell(now);
    if let Some(weight) = samples::draw_for_call(plan, note.entered, now, second) {
        samples::send_drawn(now, Sample::CALL, weight);
    }
    whole_calls::send(plan, note, now, has_slept);
    None
}
