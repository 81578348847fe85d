//! `--seccomp-bpf`: a filter in the program, so that it stops only at the calls that we want.
//!
//! The calls that roles depend on always stop it: those for memory, threads and exec, and futex calls
//! where switches are shown or a report may be made. Where nothing is recorded or summed up, an
//! `munmap` or `mprotect` that is not shown stops it only once, and is taken to have succeeded.
//!
//! A filter cannot be removed, and without its tracer it would fail those calls. So the program and
//! its children end when the trace does or the tracer is killed, and `CLONE_UNTRACED` is overruled.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter,
};
use nix::errno::Errno;
use tracer_ebpf::plan::{PLANNED_CALLS, Plan};
use tracer_syscall::abi::HOST;
use tracer_syscall::{CaptureSpec, nr};

use super::calls::CallInProgress;
use super::rename::OPENS;
use super::stop::StoppedThread;

const TRACE: sock_filter = op(BPF_RET, libc::SECCOMP_RET_TRACE, 0, 0);
const ALLOW: sock_filter = op(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);

const fn op(code: u32, k: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: (code | BPF_K) as u16, jt: skip_if_true, jf: skip_if_false, k }
}

const fn load(offset: usize) -> sock_filter {
    op(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0)
}

#[derive(Clone)]
pub struct Filter(Vec<sock_filter>);

impl Filter {
    /// The kernel caches the verdict for each number that does not depend on the arguments, so
    /// a plain list is as fast as a tree.
    pub fn new(capture: &CaptureSpec) -> Self {
        use std::mem::offset_of;

        let mut program = vec![
            load(offset_of!(libc::seccomp_data, arch)),
            op(BPF_JMP | BPF_JEQ, HOST.audit, 1, 0),
            TRACE,
            load(offset_of!(libc::seccomp_data, nr)),
            op(BPF_JMP | BPF_JGE, PLANNED_CALLS, 0, 1),
            TRACE,
        ];
        for number in 0..PLANNED_CALLS {
            let nr = (HOST.call)(number);
            if !capture.plan(nr).has(Plan::SKIP) {
                program.extend([op(BPF_JMP | BPF_JEQ, number, 0, 1), TRACE]);
            } else if let Some((_, flags)) = OPENS.iter().find(|open| open.0 == nr) {
                // libc names another thread by opening its `comm` to write, but not to create.
                program.extend([
                    op(BPF_JMP | BPF_JEQ, number, 0, 5),
                    load(offset_of!(libc::seccomp_data, args) + flags * 8),
                    op(BPF_JMP | BPF_JSET, libc::O_CREAT as u32, 2, 0),
                    op(BPF_JMP | BPF_JSET, libc::O_ACCMODE as u32, 0, 1),
                    TRACE,
                    ALLOW,
                ]);
            }
        }
        program.push(ALLOW);
        Self(program)
    }

    /// Makes only system calls, so it may run between `fork` and `execve`.
    pub fn install(&self) -> nix::Result<()> {
        let program =
            libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        // The flag keeps older kernels from slowing the program with a mitigation that it did not ask for.
        let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        let install = || {
            let mode = libc::SECCOMP_SET_MODE_FILTER;
            // SAFETY: the kernel only reads the program, which outlives the call.
            Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) })
        };
        match install() {
            Err(Errno::EACCES) => nix::sys::prctl::set_no_new_privs().and_then(|()| install()),
            result => result,
        }
        .map(drop)
    }
}

const UNTRACED: u64 = libc::CLONE_UNTRACED as u64;

/// A child would inherit the filter without the tracer, and its calls would fail with ENOSYS.
pub fn keep_child_traced(parent: &StoppedThread, call: &mut CallInProgress) {
    match call.nr {
        nr::CLONE if call.args[0] & UNTRACED != 0 => {
            set_first_arg(parent, call.args[0] & !UNTRACED)
        }
        nr::CLONE3 => parent.change_word(call.args[0], |flags| {
            call.was_untraced = flags & UNTRACED != 0;
            flags & !UNTRACED
        }),
        _ => {}
    }
}

pub fn restore_flags(parent: &StoppedThread, call: &CallInProgress) {
    match call.nr {
        nr::CLONE if call.args[0] & UNTRACED != 0 => set_first_arg(parent, call.args[0]),
        nr::CLONE3 if call.was_untraced => {
            parent.change_word(call.args[0], |flags| flags | UNTRACED)
        }
        _ => {}
    }
}

fn set_first_arg(thread: &StoppedThread, value: u64) {
    if let Some(cpu) = thread.cpu() {
        cpu.set_first_argument(value);
    }
}
