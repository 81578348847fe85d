//! [Adds up](tracer_ebpf::call_fold) a busy thread's calls.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_ebpf::call_fold::{CALL_FOLDS, CallFold, SLOW_CALL};
use tracer_ebpf::config::Control;
use tracer_ebpf::plan::Plan;
use tracer_ebpf::wire::{FoldedCalls, LateEnter};

use crate::arch::Regs;
use crate::kernel::control;
use crate::notes::{self, Note};
use crate::ring::{self, Worth};
use crate::task::Task;
use crate::{async_tasks, exchanges, sockets, whole_calls};

const STDERR: i32 = 2;

#[map]
static CALL_FOLD_TABLE: Array<CallFold> = Array::with_max_entries(CALL_FOLDS, 0);

#[inline(always)]
fn slot(tid: u32) -> Option<&'static mut CallFold> {
    if control().flags & Control::FOLDS_CALLS == 0 {
        return None;
    }
    // SAFETY: map values live as long as the program, and any bytes are a `CallFold`.
    CALL_FOLD_TABLE.get_ptr_mut(tid % CALL_FOLDS).map(|fold| unsafe { &mut *fold })
}

#[inline(always)]
pub fn of(tid: u32) -> Option<&'static mut CallFold> {
    slot(tid).filter(|fold| fold.owner == tid && fold.trace == control().trace)
}

/// Says whether the call that the thread is entering is folded. If not, all before it has been sent.
#[inline(always)]
pub fn enter(tid: u32, plan: &Plan, args: [u64; 6], now: u64) -> bool {
    let (Some(fold), trace) = (slot(tid), control().trace) else { return false };
    if fold.owner != tid || fold.trace != trace {
        if fold.trace == trace && !fold.is_empty() {
            return false;
        }
        fold.take_for(tid, trace);
    }
    // A datagram's peer is wanted, and so is what may be the message of a panic.
    let is_wanted = (plan.has(Plan::ON_SOCKET) && args[4] != 0)
        || (plan.has(Plan::TRANSFERS) && args[0] as i32 == STDERR);
    let is_folded = plan.has(Plan::FOLDABLE) && !is_wanted && !fold.is_in_run(now);
    let may_answer = plan.has(Plan::TRANSFERS) && (args[0] as u32).wrapping_add(1) == fold.held;
    if !(is_folded && may_answer) {
        exchanges::release(fold, now);
    }
    fold.entered = if is_folded { now } else { 0 };
    if !is_folded && fold.rows[0].calls != 0 {
        send_rows(fold, now);
    }
    is_folded
}

/// Whether a folded call that has ended has to be sent after all.
#[inline(always)]
pub fn is_notable(plan: &Plan, took: u64, result: i64) -> bool {
    took >= SLOW_CALL || (plan.has(Plan::IF_EMPTY) && result != 0)
}

/// The running task's folded call has ended.
#[inline(always)]
pub fn exit(fold: &mut CallFold, plan: &Plan, note: &mut Note, now: u64) {
    let task = Task::current();
    let regs = Regs::of(task);
    let (number, result) = (regs.number(task), regs.result());
    let fd = if plan.has(Plan::TRANSFERS) { regs.args(number)[0] as i32 } else { -1 };
    let entered = core::mem::take(&mut fold.entered);
    let is_new =
        fold.row(number.nr, fd).is_none_or(|row| row.calls == 0 || plan.has(Plan::ON_SOCKET));
    if !(is_new && sockets::has_carried_bytes(plan, fd, result)) {
        add(fold, u64::from(number.nr) << 32 | u64::from(fd as u32), result, entered, now);
        return;
    }
    note.entered = entered;
    if plan.has(Plan::RECEIVES) {
        exchanges::release(fold, now);
    } else if fold.held != 0 && exchanges::answer(fold, plan, note, now) {
        return;
    }
    let is_held = plan.has(Plan::RECEIVES) && result > 0;
    let task = async_tasks::tell_unless_kept(now, is_held);
    if is_held {
        exchanges::hold(fold, plan, note, now, task);
    } else {
        whole_calls::send(plan, note, now, false);
    }
}

/// For a probe that interrupts the running task, before it sends anything of it.
#[inline(always)]
pub fn interrupt(tid: u32, now: u64) {
    if let Some(fold) = of(tid) {
        exchanges::release(fold, now);
    }
}

/// Two numbers are in one, because a BPF function has five arguments.
#[inline(never)]
fn add(fold: &mut CallFold, nr_and_fd: u64, result: i64, entered: u64, now: u64) -> u32 {
    let (nr, fd) = ((nr_and_fd >> 32) as u32, nr_and_fd as i32);
    if fold.row(nr, fd).is_none() {
        send_rows(fold, now);
    }
    if let Some(row) = fold.row(nr, fd) {
        row.add(nr, fd, result, now.saturating_sub(entered) as u32);
    }
    0
}

/// The running task is asleep or in its own code, so no probe of its calls is half-way through the fold.
#[inline(always)]
pub fn catch_up(tid: u32, now: u64) {
    if let Some(fold) = of(tid).filter(|fold| !fold.is_empty()) {
        send_rows(fold, now);
        send_entry(fold, now);
    }
}

/// From here on, the running task's call is as any that was sent, but that its memory is read at its exit.
#[inline(never)]
pub fn send_entry(fold: &mut CallFold, now: u64) -> u32 {
    let (task, entered) = (Task::current(), core::mem::take(&mut fold.entered));
    let (tid, regs) = (task.global_ids().tid, Regs::of(task));
    let Some(note) = notes::of(tid).filter(|_| entered != 0) else { return 0 };
    (note.in_call, note.must_reread, note.entered) = (tid, tid, entered);
    let (number, ago) = (regs.number(task), now.saturating_sub(entered));
    let entry = LateEnter { ago, number, args: regs.args(number), sp: regs.sp() };
    ring::send_at(now, task.ids(), Worth::Plain, entry);
    0
}

#[inline(never)]
pub fn send_rows(fold: &mut CallFold, now: u64) -> u32 {
    for row in &mut fold.rows {
        send_row(row, now);
    }
    0
}

#[inline(never)]
fn send_row(row: &mut FoldedCalls, now: u64) -> u32 {
    if row.calls != 0 {
        ring::send_at(now, Task::current().ids(), Worth::Plain, *row);
        row.calls = 0;
    }
    0
}
