//! The entry and exit of every system call.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_ebpf::plan::{PLANNED_CALLS, Plan};
use tracer_ebpf::wire::{Enter, Exit, Getter, Kind, Number, Sample};

use crate::arch::Regs;
use crate::kernel::volatile;
use crate::ring::{self, Worth};
use crate::scratch::Claim;
use crate::{
    async_tasks, call_folds, capture, confinement, exchanges, misses, notes, peak, pieces, samples,
    sockets, stack,
};

/// The last one is for every call that has none of its own.
#[map]
static PLANS: Array<Plan> = Array::with_max_entries(PLANNED_CALLS + 1, 0);

#[inline(always)]
pub fn plan(number: Number) -> Option<&'static Plan> {
    PLANS.get(if number.compat == 0 { number.nr.min(PLANNED_CALLS) } else { PLANNED_CALLS })
}

#[inline(always)]
pub fn worth(plan: &Plan) -> Worth {
    if plan.has(Plan::VITAL) { Worth::Vital } else { Worth::Plain }
}

#[inline(always)]
pub fn enter() -> Option<()> {
    let task = confinement::current_if_allowed()?;
    let regs = Regs::of(task);
    let number = regs.number(task);
    let plan = plan(number).filter(|plan| !plan.has(Plan::SKIP))?;
    let tid = task.global_ids().tid;
    let note = notes::of(tid)?;
    note.between_calls = 0;
    if notes::take(&mut note.faulted, tid) {
        ring::send(task.ids(), Worth::Plain, task.fault_totals());
    }
    let now = ring::now();
    if plan.has(Plan::RECEIVES) {
        sockets::note_arrival(note, regs.args(number)[0] as i32, now);
    }
    if call_folds::enter(tid, plan, regs.args(number), now) {
        return None;
    }
    async_tasks::tell(now);
    if plan.has(Plan::GETTER) {
        (note.in_getter, note.getter_entered) = (tid, now);
        return None;
    }
    if plan.has(Plan::SAMPLED) {
        (note.in_call, note.entered) = (tid, now);
    }
    if plan.has(Plan::VITAL) {
        misses::note_vital_call();
    }
    let ids = task.ids();
    // On most kernels the memory is gone by the time of the probe for a thread's end.
    if plan.has(Plan::EXITS) && ids.tid == ids.pid {
        peak::send(false);
    }
    let body = Enter { number, args: regs.args(number), sp: regs.sp() };
    if plan.entry_steps == 0 {
        ring::send_at(now, ids, worth(plan), body);
        return None;
    }

    let mut scratch = Claim::new(worth(plan))?;
    scratch.set_args(body.args, 0, body.sp);
    scratch.begin(body);
    capture::follow_entry(&mut scratch, plan);
    pieces::send(&mut scratch, now, ids);
    if volatile(&scratch.read_failed) != 0 {
        note.must_reread = tid;
    }
    // Copying a stack takes long enough to distort the call's duration. Other copies take less than
    // another reading of the clock would.
    let began = match volatile(&scratch.stack_wanted) {
        0 => now,
        wanted => {
            stack::send(now, ids, regs, wanted);
            ring::now()
        }
    };
    scratch.send(ring::header(Kind::Enter, ids, began), worth(plan));
    None
}

#[inline(always)]
pub fn exit() -> Option<()> {
    let task = confinement::current_if_allowed()?;
    let regs = Regs::of(task);
    let (number, ret) = (regs.number(task), regs.result());
    // A return from a signal handler has no number any more, and is never skipped.
    let plan = plan(number).filter(|plan| !plan.has(Plan::SKIP) || number.nr == u32::MAX)?;
    let (tid, ids) = (task.global_ids().tid, task.ids());
    let note = notes::of(tid)?;
    if plan.has(Plan::VITAL) {
        misses::note_vital_call();
    }

    // seccomp refuses a call before `sys_enter` fires. So an exit that finds no open call sends the
    // entry too. A child's return from its parent's clone has no entry either, and is to have none.
    let may_be_from_clone = ret == 0 && plan.has(Plan::VITAL);
    let was_refused = note.between_calls == tid && !may_be_from_clone;
    note.between_calls = tid;
    if was_refused {
        async_tasks::tell(ring::now());
        ring::send(ids, worth(plan), Enter { number, args: regs.args(number), sp: regs.sp() });
        note.must_reread = tid;
    }

    // The time is read first, so that the call's duration leaves out what is copied at either end.
    let now = ring::now();
    let folded = call_folds::of(tid).filter(|fold| fold.entered != 0);
    let is_noted_getter = notes::take(&mut note.in_getter, tid);
    let noted = if is_noted_getter { note.getter_entered } else { note.entered };
    let entered = folded.as_ref().map_or(noted, |fold| fold.entered);
    let is_entry_noted = is_noted_getter || notes::take(&mut note.in_call, tid) || folded.is_some();
    let weight = (is_entry_noted && plan.has(Plan::SAMPLED))
        .then(|| samples::draw_for_call(plan, entered, now, regs.args(number)[1]))
        .flatten();
    let mut is_getter = plan.has(Plan::GETTER) && !was_refused;
    if let Some(fold) = folded {
        if weight.is_none() && !call_folds::is_notable(plan, now.saturating_sub(entered), ret) {
            call_folds::exit(fold, plan, note, now);
            return None;
        }
        exchanges::release(fold, now);
        async_tasks::tell(now);
        call_folds::send_entry(fold, now);
        (note.in_call, is_getter) = (0, false);
    }
    if let Some(weight) = weight {
        samples::send_drawn(now, Sample::CALL, weight);
    }
    if plan.has(Plan::RECEIVES) && ret > 0 && note.arrival.matters() {
        ring::send_at(now, ids, Worth::Plain, note.arrival);
    }
    if is_getter {
        if is_entry_noted {
            let duration = now.saturating_sub(entered).min(u32::MAX.into()) as u32;
            ring::send_at(
                now,
                ids,
                Worth::Plain,
                Getter { nr: number.nr, duration, ret, sp: regs.sp() },
            );
        } else {
            // Another thread that shares the note has taken it over, so the time of entry is gone.
            ring::count_drop(Worth::Plain);
        }
        return None;
    }

    // A probe cannot fault a page in, but by now the call itself has.
    let rereads = if notes::take(&mut note.must_reread, tid) { plan.entry_steps } else { 0 };
    if plan.exit_steps == 0 && rereads == 0 {
        ring::send_at(now, ids, worth(plan), Exit { number, ret });
        return None;
    }
    let header = ring::header(Kind::Exit, ids, now);
    let mut scratch = Claim::new(worth(plan))?;
    scratch.set_args(regs.args(number), ret, regs.sp());
    scratch.begin(Exit { number, ret });
    capture::follow_exit(&mut scratch, plan, rereads);
    pieces::send(&mut scratch, now, ids);
    capture::measure_wanted_area(&mut scratch);
    scratch.send(header, worth(plan));
    None
}
