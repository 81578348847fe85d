//! Making, replacing, ending and reaping threads and processes, and their limits.

use linux_raw_sys::general::*;

use super::file::AT_FLAGS;
use super::prelude::*;
use super::signal::SIGINFO;
use super::time::microseconds;

calls! {
    clone(CLONE, UNUSED, UNUSED, UNUSED, UNUSED) -> CLONED [PROCESS];
    clone3(CLONE_ARGS, ULONG) -> CLONED3 [PROCESS];
    fork() -> TASK [PROCESS];
    vfork() -> TASK [PROCESS];
    execve(PATH, ARGV, ENVP) [FILE PROCESS];
    execveat(DIRFD, PATH, ARGV, ENVP, AT_FLAGS) [DESC FILE PROCESS];
    exit(INT) [PROCESS];
    exit_group(INT) [PROCESS];
    wait4(TASK, STATUS, flags(&WAIT), CHILD_USAGE) -> TASK [PROCESS];
    waitid(choice(&ID_TYPES), WAIT_ID, out(SIGINFO), flags(&WAIT), out(USAGE)) [PROCESS];
    unshare(long_flags(&UNSHARE));
    setns(FD, flags(&NAMESPACES)) [DESC];
    pidfd_open(TASK, flags(&PIDFD)) -> FD [DESC];
    pidfd_getfd(FD, INT, HEX32) -> FD [DESC];
    getrusage(choice(&USERS), out(USAGE));
    getrlimit(RESOURCE, out(LIMITS));
    setrlimit(RESOURCE, LIMITS);
    prlimit64(TASK, RESOURCE, LIMITS, out(LIMITS));
}

const CLONE_FLAGS: Names = names!("CLONE_???": CLONE_VM CLONE_FS CLONE_FILES CLONE_SIGHAND
    CLONE_PIDFD CLONE_PTRACE CLONE_VFORK CLONE_PARENT CLONE_THREAD CLONE_NEWNS CLONE_SYSVSEM
    CLONE_SETTLS CLONE_PARENT_SETTID CLONE_CHILD_CLEARTID CLONE_UNTRACED CLONE_CHILD_SETTID
    CLONE_NEWCGROUP CLONE_NEWUTS CLONE_NEWIPC CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET CLONE_IO
    CLONE_NEWTIME CLONE_CLEAR_SIGHAND CLONE_INTO_CGROUP);
/// The flags of `clone`, which lacks the last three of `clone3`'s.
const OLD_CLONE_FLAGS: Names =
    Names { entries: CLONE_FLAGS.entries.split_at(CLONE_FLAGS.entries.len() - 3).0, ..CLONE_FLAGS };
const UNSHARE: Names = names!("CLONE_???": CLONE_NEWTIME CLONE_VM CLONE_FS CLONE_FILES
    CLONE_SIGHAND CLONE_THREAD CLONE_NEWNS CLONE_SYSVSEM CLONE_NEWCGROUP CLONE_NEWUTS CLONE_NEWIPC
    CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET);
const NAMESPACES: Names = names!("CLONE_NEW???": CLONE_NEWTIME CLONE_NEWNS CLONE_NEWCGROUP
    CLONE_NEWUTS CLONE_NEWIPC CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET);
const WAIT: Names = names!("W???": WNOHANG WEXITED WSTOPPED WCONTINUED WNOWAIT __WCLONE __WALL
    __WNOTHREAD);
const ID_TYPES: Names = names!("P_???": P_ALL P_PID P_PGID P_PIDFD);
const EVENTS: Names = names!("PTRACE_EVENT_???": PTRACE_EVENT_FORK=1 PTRACE_EVENT_VFORK=2
    PTRACE_EVENT_CLONE=3 PTRACE_EVENT_EXEC=4 PTRACE_EVENT_VFORK_DONE=5 PTRACE_EVENT_EXIT=6
    PTRACE_EVENT_SECCOMP=7 PTRACE_EVENT_STOP=128);
const PIDFD: Names = names!("PIDFD_???": PIDFD_NONBLOCK=0o4000 PIDFD_THREAD=0o200);
const USERS: Names = names!("RUSAGE_???": RUSAGE_SELF RUSAGE_CHILDREN=0xffff_ffff
    RUSAGE_BOTH=0xffff_fffe RUSAGE_THREAD);
const RESOURCE: Arg =
    choice(&names!("RLIMIT_???": RLIMIT_CPU RLIMIT_FSIZE RLIMIT_DATA RLIMIT_STACK
    RLIMIT_CORE RLIMIT_RSS RLIMIT_NPROC RLIMIT_NOFILE RLIMIT_MEMLOCK RLIMIT_AS RLIMIT_LOCKS
    RLIMIT_SIGPENDING RLIMIT_MSGQUEUE RLIMIT_NICE RLIMIT_RTPRIO RLIMIT_RTTIME));

const FD_PTR: Arg = pointer_to(4, show!(|p, s| p.text("[").descriptor(s.i32(0)).text("]")));

const TASK_PTR: Arg = pointer_to(4, show!(|p, s| p.text("[").task(s.i32(0)).text("]")));

/// All of `clone`'s arguments, which have labels and an order of their own.
const CLONE: Arg = value(|p, flags| {
    let [stack, parent_tid, child_tid, tls] =
        [1, 2, p.abi().clone_child_tid, p.abi().clone_tls].map(|index| p.arg(index));
    let has = |bits: u32| flags & u64::from(bits) != 0;
    p.text("child_stack=").address(stack).next_arg().text("flags=");
    // The low byte of the flags is the signal that the child sends its parent as it ends.
    match (flags & !0xff, flags as u8) {
        (bits, 0) => p.flags(&OLD_CLONE_FLAGS, bits),
        (0, signo) => p.signal(signo.into()),
        (bits, signo) => p.flags(&OLD_CLONE_FLAGS, bits).text("|").signal(signo.into()),
    };
    p.turn_to_exit();
    if has(CLONE_PARENT_SETTID | CLONE_PIDFD) {
        let (done, kind) = (p.succeeded(), if has(CLONE_PIDFD) { FD_PTR } else { TASK_PTR });
        p.next_arg().text("parent_tid=").format_if(done, &kind, parent_tid);
    }
    if has(CLONE_SETTLS) {
        p.next_arg().text("tls=").address(tls);
    }
    if has(CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID) {
        p.next_arg().text("child_tidptr=").address(child_tid);
    }
});

// The sizes of the first `struct clone_args`, and of the latest that we can name the fields of.
const CLONE_ARGS_LEAST: usize = 64;
const CLONE_ARGS_KNOWN: usize = 88;

const CLONE_ARGS: Arg = value(|p, addr| {
    let size = p.arg(1).min(LARGEST_STRUCT.into()) as usize;
    let Some(s) = p.peek(addr, size).filter(|_| size >= CLONE_ARGS_LEAST) else {
        return p.address(addr).end();
    };
    let [
        flags,
        pidfd,
        child_tid,
        parent_tid,
        signal,
        stack,
        stack_size,
        tls,
        set_tid,
        tids,
        cgroup,
    ] = s.words();
    let has = |bits: u32| flags & u64::from(bits) != 0;
    p.text("{flags=").flags(&CLONE_FLAGS, flags);
    for (bits, label, addr) in [
        (CLONE_PIDFD, ", pidfd=", pidfd),
        (CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID, ", child_tid=", child_tid),
        (CLONE_PARENT_SETTID, ", parent_tid=", parent_tid),
    ] {
        if has(bits) {
            p.text(label).address(addr);
        }
    }
    p.text(", exit_signal=");
    match i32::try_from(signal) {
        Ok(signo) => p.signal(signo),
        Err(_) => p.number(signal),
    };
    p.text(", stack=").address(stack).text(", stack_size=").hex(stack_size);
    if has(CLONE_SETTLS) {
        p.text(", tls=").address(tls);
    }
    if set_tid != 0 || tids != 0 {
        p.text(", set_tid=");
        match tids {
            1..=32 => p.array((set_tid, tids, 4), show!(|p, tid| p.task(tid.i32(0)))),
            _ => p.address(set_tid),
        };
        p.text(", set_tid_size=").number(tids);
    }
    if size > CLONE_ARGS_SIZE_VER1 as usize && (cgroup != 0 || flags & CLONE_INTO_CGROUP != 0) {
        p.text(", cgroup=").number(cgroup);
    }
    p.unknown_tail(", ", s, CLONE_ARGS_KNOWN).text("}").turn_to_exit();

    let outputs = [
        (CLONE_PIDFD, "pidfd=", FD_PTR, pidfd),
        (CLONE_PARENT_SETTID, "parent_tid=", TASK_PTR, parent_tid),
    ];
    let has_outputs = has(CLONE_PIDFD | CLONE_PARENT_SETTID);
    if p.succeeded() && (has_outputs || !s.skip(CLONE_ARGS_KNOWN).is_zero()) {
        let written = outputs.iter().filter(|output| has(output.0));
        p.text(" => {").join(
            ", ",
            written,
            show!(|p, (_, label, kind, addr)| p.text(label).format(kind, *addr)),
        );
        p.unknown_tail(if has_outputs { ", " } else { "" }, s, CLONE_ARGS_KNOWN).text("}");
    }
})
.needs(&[Need::sized(1, LARGEST_STRUCT), Need::fixed(128).behind_field(64)])
.public(Public::FirstBytes(CLONE_ARGS_KNOWN as u16));

/// The results of the two calls, with what they wrote through their arguments.
const CLONED: Arg =
    TASK.needs(&[Need::fixed(4).of_arg(2), Need::stored_descriptors(0, 1).of_arg(2)]);
const CLONED3: Arg = TASK.needs(&[
    Need::fixed(4).behind_field(8).of_arg(0),
    Need::stored_descriptors(0, 1).behind_field(8).of_arg(0),
    Need::fixed(4).behind_field(24).of_arg(0),
]);

/// The pointers of a NULL-terminated list, and whether its end was captured.
fn pointers<'a>(
    p: &Printer<'a>,
    addr: u64,
) -> Option<(impl Iterator<Item = u64> + Clone + use<'a>, bool)> {
    let words = p.peek_rest(addr)?.chunks_exact(8).map(|word| Bytes(word).u64(0));
    Some((words.clone().take_while(|&word| word != 0), words.clone().any(|word| word == 0)))
}

const ARGV: Arg = value(|p, addr| {
    let Some((strings, ended)) = pointers(p, addr) else { return p.address(addr).end() };
    let (count, limit) = (strings.clone().count(), p.element_limit());
    p.text("[").join(", ", strings.take(limit), show!(|p, string| p.string(string, p.limit())));
    if count > limit || !ended {
        p.text_if(count.min(limit) > 0, ", ").text("...");
    }
    if count <= limit && !ended {
        p.text(" /* ").hex(addr.wrapping_add(count as u64 * 8)).text(" */");
    }
    p.text("]");
})
.needs(&[EACH_STRING]);
const EACH_STRING: Need = Need::new(Shape::Strings, Amount::PerElement(1), Amount::PastLimit(1));

const ENVP: Arg = value(|p, addr| {
    if !p.is_abbreviated() {
        return p.format(&ARGV, addr).end();
    }
    p.address(addr);
    if let Some((variables, ended)) = pointers(p, addr) {
        let count = variables.count();
        p.text(" /* ").number(count).text(if count == 1 { " var" } else { " vars" });
        p.text_if(!ended, ", unterminated").text(" */");
    }
})
.needs(&[
    Need::new(Shape::Strings, Amount::Exactly(0), Amount::Exactly(0)),
    EACH_STRING.unabridged(),
]);

const WAIT_ID: Arg = value(|p, id| {
    if p.arg(0) as u32 == P_PIDFD {
        p.descriptor(id as i32)
    } else {
        p.task(id as i32)
    };
})
.needs(FD.needs);

/// `wait4` writes nothing when it finds no child.
const STATUS: Arg =
    out(value(show!(|p, addr| p.format_if(p.returned() != 0, &pointer_to(4, status), addr))))
        .needs(&[Need::fixed(4)])
        .public(Public::NumbersIfAny);
const CHILD_USAGE: Arg = out(value(show!(|p, addr| p.format_if(p.returned() != 0, &USAGE, addr))))
    .needs(&[Need::fixed(32), Need::fixed(144).unabridged()])
    .public(Public::NumbersIfAny);

fn status(p: &mut Printer, s: Bytes) {
    let status = s.i32(0);
    if libc::WIFSTOPPED(status) {
        let signo = libc::WSTOPSIG(status);
        p.text("[{WIFSTOPPED(s) && WSTOPSIG(s) == ").signal(signo & 0x7f);
        p.text_if(signo & 0x80 != 0, " | 0x80");
    } else if libc::WIFSIGNALED(status) {
        p.text("[{WIFSIGNALED(s) && WTERMSIG(s) == ").signal(libc::WTERMSIG(status));
        p.text_if(libc::WCOREDUMP(status), " && WCOREDUMP(s)");
    } else if libc::WIFEXITED(status) {
        p.text("[{WIFEXITED(s) && WEXITSTATUS(s) == ").number(libc::WEXITSTATUS(status));
    } else if libc::WIFCONTINUED(status) {
        p.text("[{WIFCONTINUED(s)");
    } else {
        return p.text("[").hex(status as u32).text("]").end();
    }
    p.text("}");
    if status >> 16 != 0 {
        p.text("|").choice(&EVENTS, status as u32 >> 16).text("<<16");
    }
    p.text("]");
}

const USAGE: Arg = abridged(32, 144, |p, s| {
    microseconds(p.text("{ru_utime="), s);
    microseconds(p.text(", ru_stime="), s.skip(16));
    p.members(COUNTS, s.skip(32)).text_if(s.0.len() == 32, ", ...").text("}");
});
const COUNTS: Fields = fields! {
    ru_maxrss: u64, ru_ixrss: u64, ru_idrss: u64, ru_isrss: u64, ru_minflt: u64, ru_majflt: u64,
    ru_nswap: u64, ru_inblock: u64, ru_oublock: u64, ru_msgsnd: u64, ru_msgrcv: u64,
    ru_nsignals: u64, ru_nvcsw: u64, ru_nivcsw: u64,
};

const LIMITS: Arg = pointer_to(16, |p, s| {
    for (label, limit) in ["{rlim_cur=", ", rlim_max="].into_iter().zip(s.words::<2>()) {
        p.text(label);
        match limit {
            u64::MAX => p.either(|p| p.number(limit), |p| p.text("RLIM64_INFINITY")),
            1025.. if limit % 1024 == 0 => {
                p.either(|p| p.number(limit), |p| p.number(limit / 1024).text("*1024"))
            }
            _ => p.number(limit),
        };
    }
    p.text("}");
})
.public(Public::Numbers);
