//! Lets go of a process that a reader without privileges could no longer ptrace.

use tracer_ebpf::config::{ABSENT, Control};
use tracer_ebpf::wire::Released;

use crate::kernel::{control, offset, read};
use crate::ring::{self, Worth};
use crate::task::Task;
use crate::traced;

/// The running task, if it is traced and its registers and memory may be shown. Every system call
/// on the machine pays for the first test.
///
/// The kernel may skip the exec probe, so the mark also says which exec was last judged.
#[inline(always)]
pub fn current_if_allowed() -> Option<Task> {
    let task = Task::current();
    let mark = traced::mark(task.global_ids().pid);
    let is_allowed = mark != traced::UNTRACED && (mark == task.exec_mark() || judge_exec());
    is_allowed.then_some(task)
}

/// For a probe that may run in the middle of an exec, when it is too early to judge that.
#[inline(always)]
pub fn is_known_to_be_allowed(task: Task) -> bool {
    let mark = traced::mark(task.global_ids().pid);
    mark != traced::UNTRACED && mark == task.exec_mark()
}

/// Says whether the running task stays traced after the exec that it has just made.
#[inline(never)]
pub fn judge_exec() -> bool {
    let task = Task::current();
    let pid = task.global_ids().pid;
    if is_allowed(task) {
        traced::set(pid, task.exec_mark());
        return true;
    }
    traced::set(pid, traced::UNTRACED);
    ring::send(task.ids(), Worth::Vital, Released {});
    false
}

#[inline(always)]
pub fn is_allowed(task: Task) -> bool {
    let Control { flags, uid, gid, .. } = control();
    flags & Control::CONFINED == 0 || (has_only_these_ids(task, uid, gid) && is_dumpable(task))
}

#[inline(always)]
fn has_only_these_ids(task: Task, uid: u32, gid: u32) -> bool {
    let cred: u64 = read(task.0 + offset!(task_cred));
    // The real, saved and effective ids lie side by side, each uid before its gid.
    let [real, saved, effective] = read::<[u64; 3]>(cred + offset!(cred_uid));
    let own = u64::from(gid) << 32 | u64::from(uid);
    let capabilities: u64 = read(cred + offset!(cred_permitted));
    (real ^ own) | (saved ^ own) | (effective ^ own) | capabilities == 0
}

/// It is not after an exec of a file that its user cannot read.
#[inline(always)]
fn is_dumpable(task: Task) -> bool {
    const BY_ITS_OWNER: u32 = 1;
    // Newer kernels have moved these two bits out of the flags of the `mm_struct`.
    let addr = if offset!(task_exec_state) == ABSENT.into() {
        read::<u64>(task.0 + offset!(task_mm)) + offset!(mm_flags)
    } else {
        read::<u64>(task.0 + offset!(task_exec_state)) + offset!(exec_state_dumpable)
    };
    read::<u32>(addr) & 3 == BY_ITS_OWNER
}
