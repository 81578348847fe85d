//! The registers of a thread that ptrace has stopped, and those in perf's samples.

use nix::sys::ptrace;
use nix::unistd::Pid;
use tracer_record::{OtherRegisters, Registers, Sysno};
use tracer_syscall::ERESTARTNOHAND;
use tracer_syscall::abi::HOST;

/// Whether a call's result takes the place of its first argument.
pub const LOSES_FIRST_ARGUMENT: bool = false;

/// For perf's `sample_regs_user`: the frame, stack and instruction pointers.
pub const SAMPLED: u64 = 1 << 6 | 1 << 7 | 1 << 8;
/// perf's number for the register of a function's first argument.
pub const FIRST_ARGUMENT: u64 = 5;

/// `register` takes perf's number for one.
pub fn sampled(register: impl Fn(u64) -> u64) -> Registers {
    Registers { fp: register(6), sp: register(7), ip: register(8), link: 0 }
}

#[derive(Clone, Copy)]
pub struct Cpu {
    thread: Pid,
    regs: libc::user_regs_struct,
}

impl Cpu {
    pub fn of(thread: Pid) -> Option<Self> {
        Some(Self { thread, regs: ptrace::getregs(thread).ok()? })
    }

    pub fn registers(&self) -> Registers {
        Registers { ip: self.regs.rip, sp: self.regs.rsp, fp: self.regs.rbp, link: 0 }
    }

    pub fn others(&self) -> OtherRegisters {
        [self.regs.rbx, self.regs.r12, self.regs.r13, self.regs.r14, self.regs.r15]
    }

    pub fn thread_pointer(&self) -> u64 {
        self.regs.fs_base
    }

    /// The call that the thread is on its way out of, and its result. `audit` is that of the call,
    /// which the registers do not tell: 64-bit code can make a 32-bit call.
    pub fn last_call(&self, audit: u32) -> Option<(Sysno, [u64; 6], i64)> {
        let regs = &self.regs;
        // Outside a call the number is -1.
        let number = u32::try_from(regs.orig_rax).ok()?;
        let args = if audit == HOST.audit {
            [regs.rdi, regs.rsi, regs.rdx, regs.r10, regs.r8, regs.r9]
        } else {
            [regs.rbx, regs.rcx, regs.rdx, regs.rsi, regs.rdi, regs.rbp]
        };
        let (nr, args) = HOST.audited_call(audit, number.into(), args);
        Some((nr, args, regs.rax as i64))
    }

    pub fn set_result(self, ret: i64) {
        self.store(libc::user_regs_struct { rax: ret as u64, ..self.regs });
    }

    /// Skips the call that the thread is entering. The kernel then leaves the result as it finds it.
    pub fn skip_call(self, ret: i64) {
        self.store(libc::user_regs_struct { orig_rax: u64::MAX, rax: ret as u64, ..self.regs });
    }

    pub fn set_first_argument(self, value: u64) {
        self.store(libc::user_regs_struct { rdi: value, ..self.regs });
    }

    /// Has the call that has just returned made again, unless a signal runs a handler first.
    pub fn restart_call(self, _first_argument: u64) {
        self.set_result(-ERESTARTNOHAND);
    }

    fn store(self, regs: libc::user_regs_struct) {
        let _ = ptrace::setregs(self.thread, regs);
    }
}
