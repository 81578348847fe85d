//! All that the probes know of the architecture.

#[cfg_attr(bpf_target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(bpf_target_arch = "x86_64", path = "x86_64.rs")]
mod registers;

use aya_ebpf::helpers::generated::bpf_task_pt_regs;
use tracer_ebpf::wire::GENERAL_REGISTERS;

use crate::kernel::{load, offset, read, untyped};
use crate::task::Task;
pub use registers::PERF_EVENT_ADDR;

/// A thread's user registers: a `struct pt_regs`, whose layout is ABI.
#[derive(Clone, Copy)]
pub struct Regs(pub u64);

impl Regs {
    #[inline(always)]
    pub fn of(task: Task) -> Self {
        // SAFETY: the verifier checks that this is a task.
        Self(unsafe { bpf_task_pt_regs(task.0 as *mut _) } as u64)
    }

    #[inline(always)]
    pub fn copy_general(self, to: &mut [u64; GENERAL_REGISTERS]) {
        for (register, value) in (0..).zip(to) {
            *value = self.get(register);
        }
    }

    #[inline(always)]
    fn get(self, register: u64) -> u64 {
        load(self.0, register * 8)
    }
}

/// Whether the kernel is working for `current`, rather than for an interrupt that borrowed it.
/// `frame` is any address in the running kernel stack.
#[inline(always)]
pub fn acts_for(current: Task, frame: u64) -> bool {
    // An interrupt of user code may stay on the task's stack, but is no call.
    let is_in_call = Regs::of(current).is_in_call();
    is_on_own_kernel_stack(current, untyped(frame)) && (is_in_call || current.is_exiting())
}

/// An interrupt of kernel code moves to a stack of its own, as does a soft interrupt.
#[inline(always)]
pub fn is_on_own_kernel_stack(task: Task, addr: u64) -> bool {
    let stack = read::<u64>(task.0 + offset!(task_stack));
    (stack..untyped(Regs::of(task).0)).contains(&addr)
}
