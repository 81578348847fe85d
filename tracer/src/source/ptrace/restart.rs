//! Hides from a thread that attaching has interrupted its call.
//!
//! To stop a sleeping thread, the kernel wakes it as a signal would. Most calls then return one of
//! the `ERESTART` codes, and are made again once the thread goes on. Others return `EINTR`, which
//! the program would see although no signal came: any call on a socket with a timeout, `epoll_wait`,
//! `semop`, `sigtimedwait`, `io_getevents`, `io_uring_enter`, and whatever a driver likes.
//!
//! `EINTR` says that the call has done nothing. So we have the call made again.

use super::stop::StoppedThread;
use crate::arch::tracee::LOSES_FIRST_ARGUMENT;
use crate::record::{Sysno, Tid};
use crate::source::procfs;
use crate::syscall::{self, Outcome};

/// Call before the thread is interrupted, for [`restart_if_interrupted`].
pub fn call_before(tid: Tid) -> Option<(Sysno, [u64; 6])> {
    LOSES_FIRST_ARGUMENT.then(|| procfs::blocked_call(tid)).flatten()
}

/// Call at a thread's first stop after it was seized.
pub fn restart_if_interrupted(thread: &StoppedThread, before: Option<(Sysno, [u64; 6])>) {
    let Some(((nr, args, ret), cpu)) = thread.last_call().zip(thread.cpu()) else { return };
    // `close` is the exception: it has freed the descriptor, which may be another file's by now.
    if ret != -i64::from(libc::EINTR) || is_named(nr, "close") {
        return;
    }
    match before {
        _ if !LOSES_FIRST_ARGUMENT => cpu.restart_call(args[0]),
        Some((old, old_args)) if old == nr && old_args[1..] == args[1..] => {
            cpu.restart_call(old_args[0])
        }
        _ => {}
    }
}

/// The call that the kernel will make again when the thread goes on.
pub fn pending_call(thread: &StoppedThread) -> Option<(Sysno, [u64; 6])> {
    let (nr, args, ret) = thread.last_call()?;
    matches!(syscall::outcome(ret), Outcome::Restart(_)).then_some((nr, args))
}

/// Whether a thread that was interrupted in `old`, and now enters `new`, is going on with that call.
pub fn continues(old: Sysno, new: Sysno) -> bool {
    new == old || is_named(new, "restart_syscall")
}

/// What a call that was made again would have returned, had it not been interrupted.
pub fn uninterrupted_result(nr: Sysno, ret: i64) -> i64 {
    // A `connect` that times out says which of these by whether it began the connection itself.
    if ret == -i64::from(libc::EALREADY) && is_named(nr, "connect") {
        return -i64::from(libc::EINPROGRESS);
    }
    ret
}

/// In the 64-bit table or the 32-bit one.
fn is_named(nr: Sysno, name: &str) -> bool {
    syscall::name(nr).trim_end_matches("@32") == name
}
