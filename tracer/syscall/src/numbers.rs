//! The numbers by which the tracer knows calls, on any machine. They are those of x86-64 and of i386,
//! which have every call. An [`Abi`](crate::abi::Abi) translates its own.

use syscalls::x86::Sysno as Compat;
pub use syscalls::x86_64::Sysno as Native;
use tracer_record::Sysno;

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

    macro_rules! numbers {
        ($($name:ident = $call:ident,)*) => {
            $(pub const $name: Sysno = Sysno::Native(Native::$call as u32);)*
        };
    }

    numbers! {
        ACCEPT = accept, ACCEPT4 = accept4, ARCH_PRCTL = arch_prctl, BIND = bind, BRK = brk,
        CLOCK_GETTIME = clock_gettime, CLOCK_NANOSLEEP = clock_nanosleep, CLONE = clone,
        CLONE3 = clone3, CLOSE = close, CLOSE_RANGE = close_range, CONNECT = connect,
        COPY_FILE_RANGE = copy_file_range, CREAT = creat, DUP = dup, DUP2 = dup2, DUP3 = dup3,
        EPOLL_CTL = epoll_ctl, EPOLL_PWAIT = epoll_pwait, EPOLL_PWAIT2 = epoll_pwait2,
        EPOLL_WAIT = epoll_wait, EVENTFD = eventfd, EVENTFD2 = eventfd2, EXECVE = execve,
        EXECVEAT = execveat, EXIT = exit, EXIT_GROUP = exit_group, FCNTL = fcntl,
        FDATASYNC = fdatasync, FLOCK = flock, ACCESS = access, FACCESSAT = faccessat,
        FACCESSAT2 = faccessat2, GETCWD = getcwd, READLINK = readlink, READLINKAT = readlinkat,
        SCHED_GETAFFINITY = sched_getaffinity, UNAME = uname, GETDENTS64 = getdents64,
        GETRANDOM = getrandom, STAT = stat, LSTAT = lstat, FSTAT = fstat, STATX = statx,
        NEWFSTATAT = newfstatat,
        MSYNC = msync, SETSOCKOPT = setsockopt, SYNC = sync, SYNCFS = syncfs,
        FORK = fork, FSYNC = fsync, FUTEX = futex,
        FUTEX_REQUEUE = futex_requeue, FUTEX_WAIT = futex_wait, FUTEX_WAITV = futex_waitv,
        FUTEX_WAKE = futex_wake, GETEGID = getegid, GETEUID = geteuid, GETGID = getgid,
        GETPGRP = getpgrp, GETPID = getpid, GETPPID = getppid, GETSOCKNAME = getsockname,
        GETSOCKOPT = getsockopt, GETTID = gettid, GETUID = getuid, IO_URING_ENTER = io_uring_enter,
        KILL = kill, LSEEK = lseek, MADVISE = madvise, MMAP = mmap, MPROTECT = mprotect,
        MREMAP = mremap, MUNMAP = munmap, NANOSLEEP = nanosleep, OPEN = open, OPENAT = openat,
        OPENAT2 = openat2, PAUSE = pause, PIPE = pipe, PIPE2 = pipe2, PKEY_MPROTECT = pkey_mprotect,
        POLL = poll, PPOLL = ppoll, PRCTL = prctl, PREAD64 = pread64, PREADV = preadv,
        PREADV2 = preadv2, PRLIMIT64 = prlimit64, PROCESS_MADVISE = process_madvise,
        PSELECT6 = pselect6, PWRITE64 = pwrite64, PWRITEV = pwritev, PWRITEV2 = pwritev2,
        READ = read, READV = readv, RECVFROM = recvfrom, RECVMSG = recvmsg,
        RESTART_SYSCALL = restart_syscall, RSEQ = rseq, RT_SIGRETURN = rt_sigreturn,
        RT_SIGSUSPEND = rt_sigsuspend, RT_SIGTIMEDWAIT = rt_sigtimedwait, SCHED_YIELD = sched_yield,
        SELECT = select, SENDFILE = sendfile, SENDMSG = sendmsg, SENDTO = sendto,
        SET_ROBUST_LIST = set_robust_list, SET_TID_ADDRESS = set_tid_address, SETRLIMIT = setrlimit,
        SEMTIMEDOP = semtimedop, SHMAT = shmat, SHMDT = shmdt, SIGALTSTACK = sigaltstack,
        SOCKET = socket, SOCKETPAIR = socketpair, SPLICE = splice, TGKILL = tgkill, TKILL = tkill,
        IO_GETEVENTS = io_getevents, VFORK = vfork, WAIT4 = wait4, WAITID = waitid, WRITE = write,
        WRITEV = writev, MQ_TIMEDRECEIVE = mq_timedreceive, MQ_TIMEDSEND = mq_timedsend,
        QUOTACTL_FD = quotactl_fd, GETDENTS = getdents,
        RECVMMSG = recvmmsg, SENDMMSG = sendmmsg, VMSPLICE = vmsplice, RT_SIGPROCMASK = rt_sigprocmask,
    }
}
