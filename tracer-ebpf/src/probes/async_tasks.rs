//! Says which async task a thread is in, before each event at which that has changed.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use tracer_ebpf::fold::Fold;
use tracer_ebpf::tokio::{
    ContextLayout, MAX_TOKIOS, Peek, Tracker, current_context, distinct_id, executable_key,
    library_key,
};
use tracer_ebpf::wire::InTask;
use zerocopy::FromBytes;

use crate::arch::Regs;
use crate::kernel::{self, control, load, offset, read, state};
use crate::ring::{self, Worth};
use crate::task::Task;

const SLOTS: u32 = 4096;
/// No task has this id, so whatever is found next is sent.
const UNSENT: u64 = u64::MAX;

/// By [`executable_key`] or [`library_key`].
#[map]
static TASK_LAYOUTS: HashMap<u64, ContextLayout> = HashMap::with_max_entries(1024, 0);

/// Threads whose tids collide share a slot, and each starts afresh when it finds the other's.
#[map]
static TASK_SLOTS: Array<Slot> = Array::with_max_entries(SLOTS, 0);

#[repr(C)]
struct Slot {
    tid: u32,
    /// What `layout` was looked up for.
    exec_mark: u32,
    layouts: u32,
    layout: [ContextLayout; MAX_TOKIOS],
    /// What was last sent, and the count of drops then. The tracer forgets it at a loss.
    was_async: u32,
    sent: u64,
    dropped: u64,
    tracker: Tracker,
}

pub struct UserMemory;

impl Peek for UserMemory {
    #[inline(always)]
    fn peek<T: FromBytes>(&self, addr: u64) -> Option<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills all of `value` if it succeeds, and any bytes are a `T`.
        unsafe {
            let (to, len) = (value.as_mut_ptr().cast(), size_of::<T>() as u32);
            (bpf_probe_read_user(to, len, addr as *const c_void) == 0).then(|| value.assume_init())
        }
    }

    #[inline(always)]
    fn repeat(&self, times: u32, body: impl FnMut(u32) -> bool) {
        kernel::repeat(times, body);
    }
}

#[inline(always)]
fn slot(tid: u32) -> Option<&'static mut Slot> {
    // SAFETY: map values live as long as the program, and any bytes are a `Slot`.
    TASK_SLOTS.get_ptr_mut(tid % SLOTS).map(|slot| unsafe { &mut *slot })
}

/// For a thread that is new, or that the tracer knows nothing of yet.
#[inline(always)]
pub fn forget(tid: u32) {
    if let Some(slot) = slot(tid) {
        slot.tid = 0;
    }
}

/// The tracer has learnt of a change by other means.
#[inline(always)]
pub fn mark_unsent(tid: u32) {
    if let Some(slot) = slot(tid) {
        slot.sent = UNSENT;
    }
}

/// The running thread must be one whose memory may be shown.
#[inline(always)]
pub fn tell(ts: u64) {
    tell_unless_kept(ts, false);
}

/// Where the caller `can_keep` it for a message of its own, a task of a runtime's worker is returned and
/// not sent. Otherwise the result is zero.
#[inline(always)]
pub fn tell_unless_kept(ts: u64, can_keep: bool) -> u64 {
    let layouts = control().task_layouts;
    if layouts != 0 { tell_if_changed(ts, layouts, can_keep.into()) } else { 0 }
}

/// For a switch that is folded: its task is kept with it, in case it has to be sent after all.
#[inline(always)]
pub fn note_in(fold: &mut Fold) {
    fold.task = Fold::NO_RUNTIME;
    let layouts = control().task_layouts;
    if layouts != 0 {
        note_if_in_runtime(fold, layouts);
    }
}

#[inline(never)]
fn note_if_in_runtime(fold: &mut Fold, layouts: u32) -> u32 {
    if let Some((slot, found)) = look(Task::current(), layouts) {
        slot.sent = UNSENT;
        fold.task = found.id;
        fold.is_async = found.is_async.into();
    }
    0
}

/// It is exported, so that the verifier walks it once and not at each of its many calls.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn tell_if_changed(ts: u64, layouts: u32, can_keep: u32) -> u64 {
    let task = Task::current();
    let Some((slot, found)) = look(task, layouts) else { return 0 };
    let dropped = state!(dropped);
    let is_news = found.is_async != slot.was_async || dropped != slot.dropped;
    if can_keep != 0 && !is_news && found.id != 0 && found.is_async != 0 {
        slot.sent = UNSENT;
        return found.id;
    }
    if is_news || found.id != slot.sent {
        let has_just_entered = (found.is_async > slot.was_async || dropped != slot.dropped).into();
        slot.sent = found.id;
        slot.was_async = found.is_async;
        slot.dropped = dropped;
        ring::send_at(ts, task.ids(), Worth::Plain, InTask { has_just_entered, ..found });
    }
    0
}

/// `None` if the running task's program has no runtime.
#[inline(always)]
fn look(task: Task, layouts: u32) -> Option<(&'static mut Slot, InTask)> {
    let (tid, exec_mark) = (task.global_ids().tid, task.exec_mark().into());
    let slot = slot(tid)?;
    if slot.tid != tid || slot.exec_mark != exec_mark || slot.layouts != layouts {
        slot.tid = tid;
        slot.exec_mark = exec_mark;
        slot.layouts = layouts;
        find_layouts(slot);
        slot.was_async = 0;
        slot.sent = UNSENT;
        slot.tracker = Tracker::default();
    }
    // The threads of io_uring have no stack, and their creator's thread pointer.
    let sp = Regs::of(task).sp();
    if slot.layout[0].id_below == 0 || sp == 0 {
        return None;
    }
    let thread_pointer = load(task.0, offset!(task_tls));
    let (index, context) = current_context(&slot.layout, &UserMemory, thread_pointer);
    let id = distinct_id(slot.tracker.task(&UserMemory, context, sp), index);
    let is_async = context.is_entered.into();
    Some((slot, InTask { id, thread_pointer, sp, is_async, has_just_entered: 0 }))
}

#[inline(never)]
fn find_layouts(slot: &mut Slot) -> u32 {
    let task = Task::current();
    let file: u64 = read(read::<u64>(task.0 + offset!(task_mm)) + offset!(mm_exe_file));
    let inode: u64 = read(file + offset!(file_inode));
    let key =
        executable_key(read(inode + offset!(inode_number)), read(inode + offset!(inode_size)));
    // SAFETY: the value is copied at once, and any bytes are a `ContextLayout`.
    let get = |key: u64| unsafe { TASK_LAYOUTS.get(key) }.copied();
    let pid = task.ids().pid;
    slot.layout[0] = get(key).or_else(|| get(library_key(pid, 0))).unwrap_or_default();
    slot.layout[1] = get(library_key(pid, 1)).unwrap_or_default();
    0
}
