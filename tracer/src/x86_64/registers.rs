//! Which register holds what.

use crate::record::Sysno;

/// `AUDIT_ARCH_X86_64`. Any other architecture on this machine is i386.
pub const NATIVE_ARCH: u32 = 0xc000_003e;

pub fn call(arch: u32, number: u64, args: [u64; 6]) -> (Sysno, [u64; 6]) {
    match arch {
        NATIVE_ARCH => (Sysno::Native(number as u32), args),
        _ => (Sysno::Compat(number as u32), args.map(|arg| u64::from(arg as u32))),
    }
}

#[derive(Clone, Copy)]
pub struct Registers(pub libc::user_regs_struct);

impl Registers {
    pub fn ip(&self) -> u64 {
        self.0.rip
    }

    pub fn sp(&self) -> u64 {
        self.0.rsp
    }

    pub fn fp(&self) -> u64 {
        self.0.rbp
    }

    /// Those that a function must preserve, but for the frame pointer.
    pub fn saved(&self) -> [u64; 5] {
        [self.0.rbx, self.0.r12, self.0.r13, self.0.r14, self.0.r15]
    }

    pub fn tls(&self) -> u64 {
        self.0.fs_base
    }

    /// The call that the thread is on its way out of, and its result. `arch` is that of the call,
    /// which the registers do not tell: 64-bit code can make a 32-bit call.
    pub fn last_call(&self, arch: u32) -> Option<(Sysno, [u64; 6], i64)> {
        let regs = &self.0;
        // Outside a call the number is -1.
        let number = u32::try_from(regs.orig_rax).ok()?;
        let args = match arch {
            NATIVE_ARCH => [regs.rdi, regs.rsi, regs.rdx, regs.r10, regs.r8, regs.r9],
            _ => [regs.rbx, regs.rcx, regs.rdx, regs.rsi, regs.rdi, regs.rbp],
        };
        let (nr, args) = call(arch, number.into(), args);
        Some((nr, args, regs.rax as i64))
    }

    pub fn with_result(self, ret: i64) -> Self {
        Self(libc::user_regs_struct { rax: ret as u64, ..self.0 })
    }

    /// The kernel then makes none, and leaves the result as it finds it.
    pub fn with_no_call(self) -> Self {
        Self(libc::user_regs_struct { orig_rax: u64::MAX, ..self.0 })
    }

    pub fn with_first_arg(self, arg: u64) -> Self {
        Self(libc::user_regs_struct { rdi: arg, ..self.0 })
    }
}

/// For perf's `sample_regs_user`: the frame, stack and instruction pointers, which come in that order.
pub const SAMPLED_REGISTERS: u64 = 1 << 6 | 1 << 7 | 1 << 8;
