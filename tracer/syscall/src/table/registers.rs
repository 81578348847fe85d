//! A thread's registers, as `ptrace` passes them. The first two structs are those of x86-64.

use super::prelude::*;

/// `struct user_regs_struct`
pub const REGISTERS: Fields = fields! {
    r15: u64 = HEX, r14: u64 = HEX, r13: u64 = HEX, r12: u64 = HEX, rbp: u64 = HEX,
    rbx: u64 = HEX, r11: u64 = HEX, r10: u64 = HEX, r9: u64 = HEX, r8: u64 = HEX,
    rax: u64 = HEX, rcx: u64 = HEX, rdx: u64 = HEX, rsi: u64 = HEX, rdi: u64 = HEX,
    orig_rax: u64 = HEX, rip: u64 = HEX, cs: u64 = HEX, eflags: u64 = HEX, rsp: u64 = HEX,
    ss: u64 = HEX, fs_base: u64 = HEX, gs_base: u64 = HEX,
    ds: u64 = HEX, es: u64 = HEX, fs: u64 = HEX, gs: u64 = HEX,
};

/// `struct user_fpregs_struct`
pub const FLOAT_REGISTERS: Fields = fields! {
    cwd: u16 = HEX, swd: u16 = HEX, ftw: u16 = HEX, fop: u16 = HEX, rip: u64 = HEX, rdp: u64 = HEX,
    mxcsr: u32 = HEX, mxcr_mask: u32 = HEX, st_space: [u32; 32] = HEX, xmm_space: [u32; 64] = HEX,
    padding: [u32; 24] = HEX,
};

/// `struct user_pt_regs`
pub const ARM64_REGISTERS: Fields =
    fields! { regs: [u64; 31] = HEX, sp: u64 = HEX, pc: u64 = HEX, pstate: u64 = HEX };
