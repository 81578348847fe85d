//! Hides from a thread that being traced has interrupted its call.
//!
//! The kernel wakes a sleeping thread to stop it for us: when we attach, and for a signal that the
//! program ignores. Most calls then return one of the `ERESTART` codes, and are made again once the
//! thread goes on. Others return `EINTR`, which the program would see although no handler ran: any
//! call on a socket with a timeout, `epoll_wait`, `semop`, `sigtimedwait`, `io_getevents`,
//! `io_uring_enter`, and whatever a driver likes.
//!
//! `EINTR` says that the call has done nothing. So we have the call made again, unless a handler
//! runs first, and [keep its deadline](super::timeouts).

use std::time::Duration;

use tracer_procfs as procfs;
use tracer_record::{Nanos, Sysno, Tid};
use tracer_syscall::{self as syscall, ERESTARTNOHAND, Outcome};

use super::calls::CallInProgress;
use super::event_loop::{EventLoop, TracedThread};
use super::stop::{self, StoppedThread};
use super::timeouts::{Deadline, LastRun};
use crate::ptrace::arch::LOSES_FIRST_ARGUMENT;

pub const INTERRUPTED: i64 = -(libc::EINTR as i64);

/// A thread's present call has returned `EINTR`, and we have had it made again.
#[derive(Clone, Copy)]
pub struct Restart {
    /// When the call times out. This is by the monotonic clock, since it may have begun before the
    /// trace.
    deadline: Option<Deadline>,
    /// How many signals we had passed on by then. `None` if it was we who interrupted the call.
    signals_seen: Option<u64>,
    is_overdue: bool,
}

/// What has to be read of a thread before it is seized.
pub struct BeforeAttach {
    call: Option<(Sysno, [u64; 6])>,
    last_run: Option<LastRun>,
}

impl BeforeAttach {
    pub fn read(tid: Tid) -> Self {
        let call = LOSES_FIRST_ARGUMENT.then(|| procfs::blocked_call(tid)).flatten();
        Self { call, last_run: LastRun::of(tid) }
    }
}

impl TracedThread {
    /// Whether we have interrupted its call, in order to time that out.
    pub fn is_overdue(&self) -> bool {
        self.restart.is_some_and(|restart| restart.is_overdue)
    }
}

impl EventLoop {
    /// Has a call made again that seizing has interrupted. Call this at the thread's first stop.
    pub fn restart_after_attach(&mut self, stopped: &StoppedThread, before: BeforeAttach) {
        let (tid, clock) = (stopped.tid(), self.request.clock);
        let Some(call) = restart_outside_call(stopped, before.call) else { return };
        let began = before.last_run.and_then(|last_run| last_run.sleep_began(tid, &clock));
        if let Some(thread) = self.threads.get_mut(&tid) {
            let deadline = began.and_then(|began| Deadline::of(thread.pid, tid, call, began));
            let now = clock.zero() + clock.now();
            let deadline = deadline.or_else(|| Deadline::of(thread.pid, tid, call, now));
            thread.restart = Some(Restart { deadline, signals_seen: None, is_overdue: false });
        }
    }

    /// Call at a signal that will run no handler, where a filter has let the call pass unseen.
    pub fn restart_unseen_call(&mut self, stopped: &StoppedThread) {
        let Some((nr, args)) = restart_outside_call(stopped, None) else { return };
        let (tid, now) = (stopped.tid(), self.monotonic(self.now));
        if let Some(thread) = self.threads.get_mut(&tid) {
            let deadline = Deadline::of(thread.pid, tid, (nr, args), now);
            thread.interrupted = Some(CallInProgress::new(nr, args, 0, self.plans.of(nr)));
            thread.restart = Some(Restart { deadline, signals_seen: None, is_overdue: false });
        }
    }

    /// Call at the exit of a call that [is interrupted](is_interruption). Returns the result that
    /// the program gets, or `None` if the call goes on.
    pub fn hide_interruption(&mut self, stopped: &StoppedThread) -> Option<i64> {
        let (tid, now) = (stopped.tid(), self.monotonic(self.now));
        let (zero, signals_seen) = (self.monotonic(0), Some(self.signals_seen));
        let thread = self.threads.get_mut(&tid)?;
        let call = thread.call?;
        let deadline = match thread.restart {
            Some(Restart { deadline: Some(Deadline { at, result }), .. }) if at <= now => {
                stopped.set_result(result);
                return Some(result);
            }
            // No signal explains the last interruption, so this call fails in that way by itself.
            Some(restart) if restart.signals_seen == signals_seen => return Some(INTERRUPTED),
            Some(restart) => restart.deadline,
            None => Deadline::of(thread.pid, tid, (call.nr, call.args), zero + call.began),
        };
        // The kernel acts on this result only while it looks for signals, which the interrupt has it do.
        stopped.set_result(-ERESTARTNOHAND);
        stop::interrupt(tid);
        thread.restart = Some(Restart { deadline, signals_seen, is_overdue: false });
        thread.interrupted = thread.call.take();
        None
    }

    /// Call once the thread is back in a call that was interrupted.
    pub fn watch_deadline(&mut self, tid: Tid) {
        let deadline = self.threads.get(&tid).and_then(|thread| thread.restart?.deadline);
        self.deadlines.extend(deadline.map(|deadline| (deadline.at, tid)));
    }

    /// Interrupts the calls that would have timed out by now, and has the alarm ring for the next.
    pub fn time_out_calls(&mut self) {
        let now = self.monotonic(self.now);
        while let Some(&(at, tid)) = self.deadlines.first() {
            let thread = self.threads.get_mut(&tid).filter(|thread| thread.call.is_some());
            let is_its = |restart: &&mut Restart| restart.deadline.is_some_and(|it| it.at == at);
            match thread.and_then(|thread| thread.restart.as_mut()).filter(is_its) {
                Some(_) if at > now => {
                    return self.alarm.ring_within(Duration::from_nanos(at - now));
                }
                Some(restart) => {
                    restart.is_overdue = true;
                    stop::interrupt(tid);
                }
                None => {}
            }
            self.deadlines.pop_first();
        }
    }

    fn monotonic(&self, ts: Nanos) -> Nanos {
        self.request.clock.zero() + ts
    }
}

/// Whether a call with this result has done nothing, and can be made again.
pub fn is_interruption(nr: Sysno, ret: i64) -> bool {
    // `close` has freed its descriptor, and a handler returns whatever the call before it did.
    ret == INTERRUPTED
        && !["close", "rt_sigreturn", "sigreturn"].iter().any(|name| is_named(nr, name))
}

/// For a thread that has left its call, and has stopped on its way back to the program. Returns
/// the call, if it was interrupted. `before` is needed where the result overwrites an argument.
fn restart_outside_call(
    thread: &StoppedThread,
    before: Option<(Sysno, [u64; 6])>,
) -> Option<(Sysno, [u64; 6])> {
    let (nr, mut args, _) = thread.last_call().filter(|&(nr, _, ret)| is_interruption(nr, ret))?;
    if LOSES_FIRST_ARGUMENT {
        (_, args) = before.filter(|(old, old_args)| *old == nr && old_args[1..] == args[1..])?;
    }
    thread.cpu()?.restart_call(args[0]);
    Some((nr, args))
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

/// Whether the call has this name, in the 64-bit table or the 32-bit one.
fn is_named(nr: Sysno, name: &str) -> bool {
    syscall::name(nr).trim_end_matches("@32") == name
}
