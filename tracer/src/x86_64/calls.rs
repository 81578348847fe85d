//! The numbers of the calls and of their 32-bit twins, and what the kernel lays out for them.

use syscalls::x86::Sysno as Compat;
pub use syscalls::x86_64::Sysno as Native;

use crate::record::{Access, Sysno};

/// Which of `clone`'s arguments are the stack, the parent's tid, the child's tid and the TLS.
pub const CLONE_ORDER: [usize; 4] = [1, 2, 3, 4];
/// How far above the stack pointer `rt_sigreturn` finds the signal mask to restore.
pub const SIGNAL_FRAME_MASK: u16 = std::mem::offset_of!(libc::ucontext_t, uc_sigmask) as u16;

/// From a page fault's error code: whether the page was present, and what was done to it.
pub fn page_fault_cause(error_code: u64) -> (bool, Access) {
    let [present, write, execute] = [0, 1, 4].map(|bit| error_code >> bit & 1 == 1);
    (
        present,
        if execute {
            Access::Execute
        } else if write {
            Access::Write
        } else {
            Access::Read
        },
    )
}

pub fn native_name(number: u32) -> Option<&'static str> {
    Native::new(number as usize).map(|call| call.name())
}

pub fn native_number(name: &str) -> Option<u32> {
    name.parse::<Native>().ok().map(|call| call as u32)
}

pub fn compat_number(name: &str) -> Option<u32> {
    name.parse::<Compat>().ok().map(|call| call as u32)
}

pub fn compat_name(number: u32) -> Option<&'static str> {
    Compat::new(number as usize).map(|call| call.name())
}

/// The calls that code elsewhere asks for by name.
pub mod nr {
    use super::{Native, Sysno};

    pub const ACCEPT: Sysno = Sysno::Native(Native::accept as u32);
    pub const ACCEPT4: Sysno = Sysno::Native(Native::accept4 as u32);
    pub const ARCH_PRCTL: Sysno = Sysno::Native(Native::arch_prctl as u32);
    pub const BRK: Sysno = Sysno::Native(Native::brk as u32);
    pub const CLOCK_NANOSLEEP: Sysno = Sysno::Native(Native::clock_nanosleep as u32);
    pub const CLONE: Sysno = Sysno::Native(Native::clone as u32);
    pub const CLONE3: Sysno = Sysno::Native(Native::clone3 as u32);
    pub const EPOLL_PWAIT: Sysno = Sysno::Native(Native::epoll_pwait as u32);
    pub const EPOLL_PWAIT2: Sysno = Sysno::Native(Native::epoll_pwait2 as u32);
    pub const EPOLL_WAIT: Sysno = Sysno::Native(Native::epoll_wait as u32);
    pub const EXECVE: Sysno = Sysno::Native(Native::execve as u32);
    pub const EXECVEAT: Sysno = Sysno::Native(Native::execveat as u32);
    pub const EXIT: Sysno = Sysno::Native(Native::exit as u32);
    pub const EXIT_GROUP: Sysno = Sysno::Native(Native::exit_group as u32);
    pub const FORK: Sysno = Sysno::Native(Native::fork as u32);
    pub const FUTEX: Sysno = Sysno::Native(Native::futex as u32);
    pub const FUTEX_REQUEUE: Sysno = Sysno::Native(Native::futex_requeue as u32);
    pub const FUTEX_WAIT: Sysno = Sysno::Native(Native::futex_wait as u32);
    pub const FUTEX_WAITV: Sysno = Sysno::Native(Native::futex_waitv as u32);
    pub const FUTEX_WAKE: Sysno = Sysno::Native(Native::futex_wake as u32);
    pub const GETEGID: Sysno = Sysno::Native(Native::getegid as u32);
    pub const GETEUID: Sysno = Sysno::Native(Native::geteuid as u32);
    pub const GETGID: Sysno = Sysno::Native(Native::getgid as u32);
    pub const GETPGRP: Sysno = Sysno::Native(Native::getpgrp as u32);
    pub const GETPID: Sysno = Sysno::Native(Native::getpid as u32);
    pub const GETPPID: Sysno = Sysno::Native(Native::getppid as u32);
    pub const GETTID: Sysno = Sysno::Native(Native::gettid as u32);
    pub const GETUID: Sysno = Sysno::Native(Native::getuid as u32);
    pub const KILL: Sysno = Sysno::Native(Native::kill as u32);
    pub const MADVISE: Sysno = Sysno::Native(Native::madvise as u32);
    pub const MMAP: Sysno = Sysno::Native(Native::mmap as u32);
    pub const MPROTECT: Sysno = Sysno::Native(Native::mprotect as u32);
    pub const MREMAP: Sysno = Sysno::Native(Native::mremap as u32);
    pub const MUNMAP: Sysno = Sysno::Native(Native::munmap as u32);
    pub const OPEN: Sysno = Sysno::Native(Native::open as u32);
    pub const OPENAT: Sysno = Sysno::Native(Native::openat as u32);
    pub const NANOSLEEP: Sysno = Sysno::Native(Native::nanosleep as u32);
    pub const PAUSE: Sysno = Sysno::Native(Native::pause as u32);
    pub const PKEY_MPROTECT: Sysno = Sysno::Native(Native::pkey_mprotect as u32);
    pub const POLL: Sysno = Sysno::Native(Native::poll as u32);
    pub const PPOLL: Sysno = Sysno::Native(Native::ppoll as u32);
    pub const PRCTL: Sysno = Sysno::Native(Native::prctl as u32);
    pub const PRLIMIT64: Sysno = Sysno::Native(Native::prlimit64 as u32);
    pub const PROCESS_MADVISE: Sysno = Sysno::Native(Native::process_madvise as u32);
    pub const PSELECT6: Sysno = Sysno::Native(Native::pselect6 as u32);
    pub const RESTART_SYSCALL: Sysno = Sysno::Native(Native::restart_syscall as u32);
    pub const RSEQ: Sysno = Sysno::Native(Native::rseq as u32);
    pub const RT_SIGRETURN: Sysno = Sysno::Native(Native::rt_sigreturn as u32);
    pub const RT_SIGSUSPEND: Sysno = Sysno::Native(Native::rt_sigsuspend as u32);
    pub const RT_SIGTIMEDWAIT: Sysno = Sysno::Native(Native::rt_sigtimedwait as u32);
    pub const SELECT: Sysno = Sysno::Native(Native::select as u32);
    pub const SETRLIMIT: Sysno = Sysno::Native(Native::setrlimit as u32);
    pub const SET_ROBUST_LIST: Sysno = Sysno::Native(Native::set_robust_list as u32);
    pub const SET_TID_ADDRESS: Sysno = Sysno::Native(Native::set_tid_address as u32);
    pub const SHMAT: Sysno = Sysno::Native(Native::shmat as u32);
    pub const SHMDT: Sysno = Sysno::Native(Native::shmdt as u32);
    pub const SIGALTSTACK: Sysno = Sysno::Native(Native::sigaltstack as u32);
    pub const VFORK: Sysno = Sysno::Native(Native::vfork as u32);
    pub const WAIT4: Sysno = Sysno::Native(Native::wait4 as u32);
    pub const WRITE: Sysno = Sysno::Native(Native::write as u32);
    pub const WRITEV: Sysno = Sysno::Native(Native::writev as u32);
    pub const WAITID: Sysno = Sysno::Native(Native::waitid as u32);
}
