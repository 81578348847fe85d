//! arm64's `struct pt_regs`, in words. x0 to x30 come first.

use tracer_ebpf::wire::{Number, Registers};

use super::Regs;
use crate::kernel::load;
use crate::task::Task;

const FP: u64 = 29;
const LINK: u64 = 30;
const SP: u64 = 31;
const PC: u64 = 32;
const PSTATE: u64 = 33;
/// A call's result takes the place of its first argument, which the kernel keeps here.
const ORIG_X0: u64 = 34;
const NUMBER: u64 = 35;

/// Where a perf event's context has its address: after the 34 registers of user space, and the period.
pub const PERF_EVENT_ADDR: u64 = 35 * 8;

impl Regs {
    #[inline(always)]
    pub fn ip(self) -> u64 {
        self.get(PC)
    }

    #[inline(always)]
    pub fn sp(self) -> u64 {
        self.get(SP)
    }

    #[inline(always)]
    pub fn for_unwinding(self) -> Registers {
        [self.ip(), self.sp(), self.get(FP), self.get(LINK)]
    }

    #[inline(always)]
    pub fn is_in_call(self) -> bool {
        load::<i32>(self.0, NUMBER * 8) >= 0
    }

    #[inline(always)]
    pub fn is_in_user_mode(self) -> bool {
        const EXCEPTION_LEVEL: u64 = 0xf;
        self.get(PSTATE) & EXCEPTION_LEVEL == 0
    }

    /// Those that a function must preserve, but for the frame pointer.
    #[inline(always)]
    pub fn saved(self) -> [u64; 10] {
        let x = |index| self.get(index);
        [x(19), x(20), x(21), x(22), x(23), x(24), x(25), x(26), x(27), x(28)]
    }

    /// At the beginning of a function.
    #[inline(always)]
    pub fn function_args(self) -> [u64; 3] {
        [self.get(0), self.get(1), self.get(2)]
    }

    /// What a call returns, at its exit.
    #[inline(always)]
    pub fn result(self) -> i64 {
        let result = self.get(0);
        if self.is_32_bit() { (result as i32).into() } else { result as i64 }
    }

    /// `nr` is all ones after an interrupt, an exception or a return from a signal handler.
    #[inline(always)]
    pub fn number(self, _: Task) -> Number {
        Number { nr: load(self.0, NUMBER * 8), compat: self.is_32_bit().into() }
    }

    #[inline(always)]
    pub fn args(self, _: Number) -> [u64; 6] {
        [self.get(ORIG_X0), self.get(1), self.get(2), self.get(3), self.get(4), self.get(5)]
    }

    #[inline(always)]
    fn is_32_bit(self) -> bool {
        const AARCH32: u64 = 0x10;
        self.get(PSTATE) & AARCH32 != 0
    }
}
