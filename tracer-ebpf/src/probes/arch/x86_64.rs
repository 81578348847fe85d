//! x86-64's `struct pt_regs`, in words.

use tracer_ebpf::wire::{Number, Registers};

use super::Regs;
use crate::kernel::{load, offset};
use crate::task::Task;

const R15: u64 = 0;
const R14: u64 = 1;
const R13: u64 = 2;
const R12: u64 = 3;
const BP: u64 = 4;
const BX: u64 = 5;
const R10: u64 = 7;
const R9: u64 = 8;
const R8: u64 = 9;
const AX: u64 = 10;
const CX: u64 = 11;
const DX: u64 = 12;
const SI: u64 = 13;
const DI: u64 = 14;
const ORIG_AX: u64 = 15;
const IP: u64 = 16;
const CS: u64 = 17;
const SP: u64 = 19;

/// Where a perf event's context has its address: after the 21 registers and the period.
pub const PERF_EVENT_ADDR: u64 = 22 * 8;

impl Regs {
    #[inline(always)]
    pub fn ip(self) -> u64 {
        self.get(IP)
    }

    #[inline(always)]
    pub fn sp(self) -> u64 {
        self.get(SP)
    }

    #[inline(always)]
    pub fn for_unwinding(self) -> Registers {
        [self.ip(), self.sp(), self.get(BP), 0]
    }

    #[inline(always)]
    pub fn is_in_call(self) -> bool {
        self.get(ORIG_AX) as i64 >= 0
    }

    #[inline(always)]
    pub fn is_in_user_mode(self) -> bool {
        self.get(CS) & 3 != 0
    }

    /// Those that a function must preserve, but for the frame pointer.
    #[inline(always)]
    pub fn saved(self) -> [u64; 5] {
        [self.get(BX), self.get(R12), self.get(R13), self.get(R14), self.get(R15)]
    }

    /// At the beginning of a function.
    #[inline(always)]
    pub fn function_args(self) -> [u64; 3] {
        [self.get(DI), self.get(SI), self.get(DX)]
    }

    /// What a call returns, at its exit.
    #[inline(always)]
    pub fn result(self) -> i64 {
        self.get(AX) as i64
    }

    /// `nr` is all ones after an interrupt, an exception or a return from a signal handler.
    #[inline(always)]
    pub fn number(self, task: Task) -> Number {
        const TS_COMPAT: u32 = 2;
        Number {
            nr: self.get(ORIG_AX) as u32,
            compat: load::<u32>(task.0, offset!(task_status)) & TS_COMPAT,
        }
    }

    #[inline(always)]
    pub fn args(self, number: Number) -> [u64; 6] {
        if number.compat == 0 {
            [self.get(DI), self.get(SI), self.get(DX), self.get(R10), self.get(R8), self.get(R9)]
        } else {
            let low = |register| self.get(register) as u32 as u64;
            [low(BX), low(CX), low(DX), low(SI), low(DI), low(BP)]
        }
    }
}
