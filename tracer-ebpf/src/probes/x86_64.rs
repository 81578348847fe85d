//! All that the probes know of the architecture.

use aya_ebpf::helpers::generated::bpf_task_pt_regs;
use tracer_ebpf::wire::Number;

use crate::kernel::{load, offset, read, untyped};
use crate::task::Task;

/// A thread's user registers: a `struct pt_regs`, whose layout is ABI.
#[derive(Clone, Copy)]
pub struct Regs(pub u64);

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
    pub fn of(task: Task) -> Self {
        // SAFETY: the verifier checks that this is a task.
        Self(unsafe { bpf_task_pt_regs(task.0 as *mut _) } as u64)
    }

    #[inline(always)]
    fn get(self, register: u64) -> u64 {
        load(self.0, register * 8)
    }

    #[inline(always)]
    pub fn ip(self) -> u64 {
        self.get(IP)
    }

    #[inline(always)]
    pub fn sp(self) -> u64 {
        self.get(SP)
    }

    #[inline(always)]
    pub fn fp(self) -> u64 {
        self.get(BP)
    }

    #[inline(always)]
    pub fn for_unwinding(self) -> [u64; 3] {
        [self.ip(), self.sp(), self.fp()]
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
    pub fn function_args(self) -> [u64; 2] {
        [self.get(DI), self.get(SI)]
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

/// Whether the kernel is working for `current`, rather than for an interrupt that borrowed it.
/// `frame` is any address in the running kernel stack.
#[inline(always)]
pub fn acts_for(current: Task, frame: u64) -> bool {
    // An interrupt of user code stays on the task's stack, but is no call.
    let is_in_call = Regs::of(current).get(ORIG_AX) as i64 >= 0;
    is_on_own_kernel_stack(current, untyped(frame)) && (is_in_call || current.is_exiting())
}

/// An interrupt of kernel code moves to a stack of its own, as does a soft interrupt.
#[inline(always)]
pub fn is_on_own_kernel_stack(task: Task, addr: u64) -> bool {
    let stack = read::<u64>(task.0 + offset!(task_stack));
    (stack..untyped(Regs::of(task).0)).contains(&addr)
}
