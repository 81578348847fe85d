//! The scheduler's probes under `--light`, which [fold](tracer_ebpf::fold) frequent switches, and
//! send [glimpses](crate::glimpses) of calls with the others.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_ebpf::fold::{FOLDS, Fold, Totals};
use tracer_ebpf::plan::Plan;
use tracer_ebpf::wire::{Drawn, Kind, Sample, Switch, Wake};

use crate::arch::Regs;
use crate::kernel::{load, offset, read, store};
use crate::ring::{self, Message, QUIETLY, Worth};
use crate::sched::{self, Handover};
use crate::task::Task;
use crate::{async_tasks, confinement, glimpses, lifecycle, misses, samples, timers};

/// The tracer maps this, to find the sleeps that do not end.
#[map]
static FOLD_TABLE: Array<Fold> = Array::with_max_entries(FOLDS, BPF_F_MMAPABLE);

/// These stand where the number of a call would, in the key of a place.
const PREEMPTION: u64 = 1 << 12;
const WAKER: u64 = 2 << 12;

/// A thread's fold, whoever has it now.
#[inline(always)]
fn slot(task: Task) -> Option<&'static mut Fold> {
    // SAFETY: map values live as long as the program, and any bytes are a `Fold`.
    FOLD_TABLE.get_ptr_mut(task.global_ids().tid % FOLDS).map(|fold| unsafe { &mut *fold })
}

/// `None` while its switches are being sent.
#[inline(always)]
fn fold_of(task: Task) -> Option<&'static mut Fold> {
    slot(task).filter(|fold| fold.owner == task.global_ids().tid)
}

#[btf_tracepoint(function = "sched_switch")]
fn light_sched_switch(context: BtfTracePointContext) -> u32 {
    let handover @ Handover { prev, next, .. } = Handover::of(&context);
    misses::at_switch(prev, next);
    let (prev_traced, next_traced) = (prev.is_traced(), next.is_traced());
    if !prev_traced && !next_traced {
        return 0;
    }
    timers::set_occupied(prev.cpu(), next_traced);
    let now = ring::now();
    let was_folding = prev_traced && fold_of(prev).is_some();
    let prev_part = if prev_traced { leave(handover, now) } else { Switch::UNTRACED };
    let next_part = if next_traced { arrive(next, prev.cpu(), now) } else { Switch::UNTRACED };
    let begins_to_fold = prev_part == Switch::FOLDED && !was_folding;
    if begins_to_fold || prev_part == Switch::SENT || next_part == Switch::SENT {
        send_switch(&handover, now, prev_part, next_part);
    }
    0
}

/// A function of its own, since the message would else count against the stack of every other callee.
#[inline(never)]
fn send_switch(handover: &Handover, now: u64, prev_part: u8, next_part: u8) -> u32 {
    handover.send(now, prev_part, next_part);
    0
}

/// Returns the part that the task which leaves has in the switch.
#[inline(always)]
fn leave(handover: Handover, now: u64) -> u8 {
    let Handover { prev, prev_state, .. } = handover;
    let Some(fold) = slot(prev) else { return Switch::SENT };
    let tid = prev.global_ids().tid;
    if !handover.can_see_into_prev() {
        if fold.owner == tid {
            unfold(fold);
        }
        return Switch::SENT;
    }
    let weight = samples::draw_for_place(place(prev, prev_state), now);
    let is_ours = fold.owner == tid;
    let can_fold = if is_ours { !fold.is_long(now) } else { fold.owner == 0 };
    if weight.is_some() || !can_fold {
        if is_ours {
            unfold(fold);
        }
        // Called from within the next, its frames would outgrow the stack that Linux 6.1 allows.
        async_tasks::tell(now);
        send_departure(prev_state, now, weight.unwrap_or(0));
        return Switch::SENT;
    }
    if is_ours {
        fold.make_up_for_unseen_arrival(now, prev.running_time(), prev.cpu().into());
    } else {
        store(&mut fold.since, now);
        fold.ids = prev.ids();
        fold.totals = Totals::default();
        fold.woken = 0;
        fold.cpu = prev.cpu().into();
        store(&mut fold.owner, tid);
    }
    fold.leave(now, prev_state);
    keep_departure(fold, handover);
    Switch::FOLDED
}

/// Tells apart the places where threads stop, without unwinding: by the call, and by how deep the
/// stack is. libc's descriptor is at the top of every stack but the main one.
#[inline(always)]
fn place(task: Task, state: u32) -> u64 {
    if state == Fold::PREEMPTED {
        return PREEMPTION;
    }
    let regs = Regs::of(task);
    let depth = load::<u64>(task.0, offset!(task_tls)).wrapping_sub(regs.sp());
    depth << 16 ^ u64::from(regs.number(task).nr)
}

/// The call and the stack that precede the switch of the running task. With a `weight` of zero it was not drawn.
#[inline(never)]
fn send_departure(state: u32, now: u64, weight: u32) -> u32 {
    let task = Task::current();
    let is_in_call = state != Fold::PREEMPTED && glimpses::send_with_memory(task, now).is_some();
    if is_in_call {
        ring::send_at(now, task.ids(), Worth::Plain, Drawn { weight: weight.into() });
    }
    if weight > 0 {
        samples::send_drawn(now, if is_in_call { Sample::CALL } else { Sample::OFF_CPU }, weight);
    }
    0
}

/// What it would take to send this switch later.
#[inline(always)]
fn keep_departure(fold: &mut Fold, handover: Handover) {
    let task = Task::current();
    fold.running = task.running_time();
    fold.runnable = task.runnable_time();
    async_tasks::note_in(fold);
    if handover.prev_state == Fold::PREEMPTED {
        let (ids, name) = handover.describe_next();
        fold.next = ids;
        fold.next_name = name;
        return;
    }
    let regs = Regs::of(task);
    fold.number = regs.number(task);
    fold.args = regs.args(fold.number);
    fold.registers = regs.for_unwinding();
    fold.saved = regs.saved();
}

#[inline(always)]
fn arrive(task: Task, cpu: u32, now: u64) -> u8 {
    let Some(fold) = fold_of(task) else { return Switch::SENT };
    if fold.is_long(now) {
        unfold(fold);
        return Switch::SENT;
    }
    fold.arrive(now, cpu.into());
    Switch::FOLDED
}

/// Sends the fold, dated when its present state began, and only then gives it up. So the tracer never
/// finds a fold free whose message is still to come.
#[inline(never)]
fn unfold(fold: &mut Fold) -> u32 {
    if let Some(mut entry) = ring::find_room(Worth::Plain, |ring| ring.reserve::<Message<Fold>>(0))
    {
        let message = entry.as_mut_ptr();
        // SAFETY: `message` points into the reserved entry, and the helper fills all of its body.
        unsafe {
            (&raw mut (*message).header).write(ring::header(Kind::Unfolded, fold.ids, fold.since));
            let (to, from) = (&raw mut (*message).body, &raw const *fold);
            bpf_probe_read_kernel(to.cast(), size_of::<Fold>() as u32, from.cast());
        }
        entry.submit(QUIETLY);
    }
    store(&mut fold.owner, 0);
    0
}

#[btf_tracepoint(function = "sched_waking")]
fn light_sched_waking(context: BtfTracePointContext) -> u32 {
    let task = Task(context.arg(0));
    if !task.is_traced() {
        return 0;
    }
    timers::expect_thread(task.cpu());
    let now = ring::now();
    if let Some(fold) = fold_of(task) {
        if !fold.is_asleep() || !fold.is_long(now) {
            fold.woken = now;
            return 0;
        }
        // The sleeper has yet to run, so its stack is as it was. Only a thread of its own can read it.
        if has_our_memory(task) {
            glimpses::send_with_memory(task, fold.since);
        }
        unfold(fold);
    }
    let by = sched::cause(&context);
    let is_in_call = by != 0 && send_call_of_waker(now);
    ring::send_at(now, task.ids(), Worth::Plain, Wake { by, cpu: task.cpu() });
    if is_in_call {
        glimpses::send_end(now);
    }
    0
}

#[inline(always)]
fn has_our_memory(task: Task) -> bool {
    let current = Task::current();
    read::<u64>(task.0 + offset!(task_mm)) == read(current.0 + offset!(task_mm))
        && confinement::is_known_to_be_allowed(current)
}

/// A call that changes memory or threads is left out, since the model would want its result.
#[inline(always)]
fn send_call_of_waker(now: u64) -> bool {
    let task = Task::current();
    let is_shown = confinement::is_known_to_be_allowed(task)
        && glimpses::call_of(task).is_some_and(|plan| !plan.has(Plan::VITAL));
    if is_shown {
        async_tasks::tell(now);
        glimpses::send_bare(task, now);
        send_stack_if_drawn(WAKER, now);
    }
    is_shown
}

#[inline(always)]
fn send_stack_if_drawn(kind_of_place: u64, now: u64) {
    if let Some(weight) = samples::draw_for_place(place(Task::current(), 1) ^ kind_of_place, now) {
        samples::send_drawn(now, Sample::CALL, weight);
    }
}

#[btf_tracepoint(function = "sched_wakeup_new")]
fn light_sched_wakeup_new(context: BtfTracePointContext) -> u32 {
    let (parent, child) = (Task::current(), Task(context.arg(0)));
    // An earlier thread with this tid may have been let go while it had a fold.
    if let Some(fold) = fold_of(child) {
        fold.owner = 0;
    }
    let now = ring::now();
    let is_in_clone = confinement::is_known_to_be_allowed(parent)
        && glimpses::call_of(parent).is_some_and(|plan| plan.has(Plan::VITAL));
    if is_in_clone {
        async_tasks::tell(now);
        glimpses::send_with_memory(parent, now);
        send_stack_if_drawn(0, now);
    }
    lifecycle::born(child);
    sched::woken(&context);
    if is_in_clone {
        glimpses::send_end(ring::now());
    }
    0
}
