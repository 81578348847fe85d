//! The kinds of ptrace stop. Each is a type that can be resumed only in the way that suits it.
//!
//! A stopped thread can be killed at any moment. Then requests fail, and `wait` soon reports its
//! death, so a failure here is never an error. nix has no way to name a real-time signal, which
//! is why waiting and resuming go through libc.

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use tracer_record::{SigInfo, Sysno, Tid};
use tracer_syscall::abi::HOST;

use crate::ptrace::arch::Cpu;

pub enum Report {
    Stopped(Stop),
    /// The thread is gone, with this wait status.
    Dead(i32),
}

pub enum Stop {
    /// At the entry or the exit of a call.
    Syscall(StoppedThread),
    /// At the entry of a call that a seccomp filter picked out.
    Seccomp(StoppedThread),
    /// In a call that has made a thread or process.
    Birth(StoppedThread),
    Exec(StoppedThread),
    Exit(StoppedThread),
    /// Newly born, interrupted by us, or continued after a group stop.
    Trap(StoppedThread),
    Signal(SignalStop),
    Group(GroupStop),
}

/// Where a resumed thread stops next, apart from events and signals.
#[derive(Clone, Copy)]
pub enum Until {
    Syscall,
    Event,
}

#[must_use = "the thread stays stopped until it is resumed"]
pub struct StoppedThread(Tid);

/// A signal is about to be delivered, and would be lost by a plain resume.
#[must_use = "the thread stays stopped until the signal is delivered"]
pub struct SignalStop {
    pub thread: StoppedThread,
    signo: i32,
}

/// Job control has stopped the thread, and it must stay so until a SIGCONT.
#[must_use = "a SIGCONT goes unnoticed until we listen"]
pub struct GroupStop(StoppedThread);

pub enum Waited {
    Report(Tid, Report),
    /// Nothing is ready, or the alarm rang.
    Nothing,
    NoTracees,
}

pub fn wait(block: bool) -> Waited {
    let flags = libc::__WALL | libc::__WNOTHREAD | if block { 0 } else { libc::WNOHANG };
    let mut status = 0;
    // SAFETY: the pointer is to a live local.
    match Errno::result(unsafe { libc::waitpid(-1, &mut status, flags) }) {
        Ok(0) | Err(Errno::EINTR) => Waited::Nothing,
        Ok(tid) => Waited::Report(tid as Tid, classify(tid as Tid, status)),
        Err(_) => Waited::NoTracees,
    }
}

/// Has the thread stop soon. This fails only if it has died, which `wait` then reports.
pub fn interrupt(tid: Tid) {
    let _ = ptrace::interrupt(Pid::from_raw(tid as i32));
}

fn classify(tid: Tid, status: i32) -> Report {
    if !libc::WIFSTOPPED(status) {
        return Report::Dead(status);
    }
    let (thread, signo) = (StoppedThread(tid), libc::WSTOPSIG(status));
    Report::Stopped(match status >> 16 {
        0 if signo == libc::SIGTRAP | 0x80 => Stop::Syscall(thread),
        0 => Stop::Signal(SignalStop { thread, signo }),
        libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
            Stop::Birth(thread)
        }
        libc::PTRACE_EVENT_EXEC => Stop::Exec(thread),
        libc::PTRACE_EVENT_EXIT => Stop::Exit(thread),
        libc::PTRACE_EVENT_SECCOMP => Stop::Seccomp(thread),
        libc::PTRACE_EVENT_STOP if signo != libc::SIGTRAP => Stop::Group(GroupStop(thread)),
        _ => Stop::Trap(thread),
    })
}

impl Stop {
    pub fn thread(&self) -> &StoppedThread {
        match self {
            Self::Syscall(thread) | Self::Seccomp(thread) | Self::Trap(thread) => thread,
            Self::Birth(thread) | Self::Exec(thread) | Self::Exit(thread) => thread,
            Self::Signal(SignalStop { thread, .. }) | Self::Group(GroupStop(thread)) => thread,
        }
    }
}

pub enum Boundary {
    Entry { nr: Sysno, args: [u64; 6], sp: u64 },
    Exit { ret: i64 },
}

impl StoppedThread {
    pub fn tid(&self) -> Tid {
        self.0
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.0 as i32)
    }

    /// The kernel's `ptrace_syscall_info`: the kind of stop and the architecture, ip, sp, then the
    /// result or else the number and the arguments.
    fn syscall_info(&self) -> [u64; 10] {
        let mut info = [0u64; 10];
        // SAFETY: the kernel writes no more than the size that it is given.
        unsafe {
            libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, self.0, size_of_val(&info), &raw mut info)
        };
        info
    }

    /// The call that the thread is on its way out of, and its result.
    pub fn last_call(&self) -> Option<(Sysno, [u64; 6], i64)> {
        let [head, ..] = self.syscall_info();
        self.cpu()?.last_call((head >> 32) as u32)
    }

    pub fn set_result(&self, ret: i64) {
        if let Some(cpu) = self.cpu() {
            cpu.set_result(ret);
        }
    }

    /// Skips the call that the thread is entering. The result is in place at once, so it stands even if
    /// we let go before the exit.
    pub fn skip_call(&self, result: i64) {
        if let Some(cpu) = self.cpu() {
            cpu.skip_call(result);
        }
    }

    pub fn boundary(&self) -> Option<Boundary> {
        const ENTRY: u8 = 1;
        const EXIT: u8 = 2;
        const SECCOMP: u8 = 3;
        let [head, _, sp, value, args @ ..] = self.syscall_info();
        match head as u8 {
            ENTRY | SECCOMP => {
                let (nr, args) = HOST.audited_call((head >> 32) as u32, value, args);
                Some(Boundary::Entry { nr, args, sp })
            }
            EXIT => Some(Boundary::Exit { ret: value as i64 }),
            _ => None,
        }
    }

    /// A child's tid, the tid before an exec, or a wait status.
    pub fn message(&self) -> Option<u32> {
        ptrace::getevent(self.pid()).ok().map(|message| message as u32)
    }

    /// A stop is reported just before the thread leaves its CPU, and any request waits until it has.
    /// Only then is the switch that we caused there to be labelled.
    pub fn wait_until_off_cpu(&self) {
        self.message();
    }

    pub fn cpu(&self) -> Option<Cpu> {
        Cpu::of(self.pid())
    }

    pub fn change_word(&self, addr: u64, change: impl FnOnce(u64) -> u64) {
        let Ok(old) = ptrace::read(self.pid(), addr as _) else { return };
        let new = change(old as u64) as i64;
        if new != old {
            let _ = ptrace::write(self.pid(), addr as _, new);
        }
    }

    /// At a call, the signal is sent to the thread. At a signal, it is delivered.
    pub fn resume_with(self, until: Until, signo: i32) {
        let request = match until {
            Until::Syscall => libc::PTRACE_SYSCALL,
            Until::Event => libc::PTRACE_CONT,
        };
        // SAFETY: these requests take no pointers.
        unsafe { libc::ptrace(request, self.0, 0usize, signo as usize) };
    }
}

impl SignalStop {
    pub fn info(&self) -> Option<SigInfo> {
        let info = ptrace::getsiginfo(self.thread.pid()).ok()?;
        // SAFETY: a `siginfo_t` is larger than these words, and the kernel has filled all of it.
        let [head, code, a, b, c, d] = unsafe { std::mem::transmute_copy::<_, [u64; 6]>(&info) };
        // The half word after `si_code` is padding.
        Some(SigInfo([head, u64::from(code as u32), a, b, c, d]))
    }

    pub fn deliver(self, until: Until) {
        self.thread.resume_with(until, self.signo);
    }
}

impl GroupStop {
    pub fn listen(self) {
        // SAFETY: the request takes no pointers.
        unsafe { libc::ptrace(libc::PTRACE_LISTEN, self.0.0, 0usize, 0usize) };
    }
}
