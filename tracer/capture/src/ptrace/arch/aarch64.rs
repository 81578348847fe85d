//! The registers of a thread that ptrace has stopped, and those in perf's samples.

use nix::sys::ptrace;
use nix::unistd::Pid;
use tracer_record::{OtherRegisters, Registers, Sysno};
use tracer_symbols::arch::SYSCALL_BYTES;
use tracer_syscall::ERESTARTNOHAND;
use tracer_syscall::abi::HOST;

/// Whether a call's result takes the place of its first argument.
pub const LOSES_FIRST_ARGUMENT: bool = true;

/// For perf's `sample_regs_user`: the frame pointer, the link register, `sp` and `pc`.
pub const SAMPLED: u64 = 0b1111 << 29;
/// perf's number for the register of a function's first argument.
pub const FIRST_ARGUMENT: u64 = 0;

/// `register` takes perf's number for one.
pub fn sampled(register: impl Fn(u64) -> u64) -> Registers {
    Registers { fp: register(29), link: register(30), sp: register(31), ip: register(32) }
}

const NT_ARM_TLS: usize = 0x401;
const NT_ARM_SYSTEM_CALL: usize = 0x404;
const SVC: u32 = 0xd400_0001;
const NUMBER: usize = 8;

#[derive(Clone, Copy)]
pub struct Cpu {
    thread: Pid,
    regs: libc::user_regs_struct,
}

impl Cpu {
    /// The thread's registers. A 32-bit program's are another set, and give `None`.
    pub fn of(thread: Pid) -> Option<Self> {
        let regs = libc::user_regs_struct { regs: [0; 31], sp: 0, pc: 0, pstate: 0 };
        let mut cpu = Self { thread, regs };
        cpu.regs = cpu.exchange(libc::PTRACE_GETREGSET, libc::NT_PRSTATUS as usize, regs)?;
        Some(cpu)
    }

    pub fn registers(&self) -> Registers {
        let libc::user_regs_struct { regs, sp, pc, .. } = self.regs;
        Registers { ip: pc, sp, fp: regs[29], link: regs[30] }
    }

    pub fn others(&self) -> OtherRegisters {
        std::array::from_fn(|index| self.regs.regs[19 + index])
    }

    pub fn thread_pointer(&self) -> u64 {
        self.exchange(libc::PTRACE_GETREGSET, NT_ARM_TLS, 0u64).unwrap_or(0)
    }

    /// The call that the thread is on its way out of, and its result.
    ///
    /// Before a stop for a signal, the kernel forgets the call, and moves the thread back onto its
    /// instruction if it is to be made again. So the code tells more than the kernel does.
    pub fn last_call(&self, audit: u32) -> Option<(Sysno, [u64; 6], i64)> {
        let libc::user_regs_struct { regs, pc, .. } = self.regs;
        let is_call = |at: u64| ptrace::read(self.thread, at as _).is_ok_and(|it| it as u32 == SVC);
        let ret = match () {
            () if is_call(pc) => -ERESTARTNOHAND,
            () if is_call(pc.wrapping_sub(SYSCALL_BYTES)) => regs[0] as i64,
            () => return None,
        };
        let (nr, args) = HOST.audited_call(audit, regs[NUMBER], *regs.first_chunk()?);
        Some((nr, args, ret))
    }

    pub fn set_result(self, ret: i64) {
        self.set_first_argument(ret as u64);
    }

    /// Skips the call that the thread is entering. The kernel then leaves the result as it finds it.
    pub fn skip_call(self, ret: i64) {
        self.exchange(libc::PTRACE_SETREGSET, NT_ARM_SYSTEM_CALL, -1i32);
        self.set_result(ret);
    }

    pub fn set_first_argument(mut self, value: u64) {
        self.regs.regs[0] = value;
        self.exchange(libc::PTRACE_SETREGSET, libc::NT_PRSTATUS as usize, self.regs);
    }

    /// Has the call that has just returned made again.
    pub fn restart_call(mut self, first_argument: u64) {
        self.regs.pc = self.regs.pc.wrapping_sub(SYSCALL_BYTES);
        self.set_first_argument(first_argument);
    }

    /// Gets or sets the whole of a register set, which is plain numbers.
    fn exchange<T: Copy>(&self, request: libc::c_uint, set: usize, mut value: T) -> Option<T> {
        let mut room = libc::iovec { iov_base: (&raw mut value).cast(), iov_len: size_of::<T>() };
        // SAFETY: the kernel touches no more of `value` than `room` says, and any bytes are a `T`.
        let result = unsafe { libc::ptrace(request, self.thread.as_raw(), set, &raw mut room) };
        (result == 0 && room.iov_len == size_of::<T>()).then_some(value)
    }
}
