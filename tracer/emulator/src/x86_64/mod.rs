//! An interpreter for the x86-64 instructions that compilers use outside of number crunching.
//!
//! Any other instruction that does not branch makes unknown all that it writes, and the run goes on.

mod arithmetic;
mod execute;
mod flags;
mod operands;
#[cfg(test)]
mod tests;
mod vectors;

use flags::Flags;
pub use iced_x86::Instruction;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};
use registers::{CALLEE_SAVED, CALLER_SAVED, R8, RAX, RCX, RDI, RDX, RSI, RSP};

use super::memory::Sandbox;
use super::run::{AtomicKind, Flow, Stop};

pub const RELATIVE_RELOCATION: u32 = object::elf::R_X86_64_RELATIVE;
pub const IMPORT_RELOCATIONS: [u32; 2] =
    [object::elf::R_X86_64_GLOB_DAT, object::elf::R_X86_64_JUMP_SLOT];

/// This fills a slot by which a library's code finds its thread-locals: here with the library's number.
pub const TLS_RELOCATION: u32 = object::elf::R_X86_64_DTPMOD64;
/// Whether that slot is a function and its argument instead, which gives an offset from the thread pointer.
pub const HAS_TLS_DESCRIPTORS: bool = false;

/// An executable's thread-locals end at the thread pointer.
pub fn tls_start(bytes: i64, _alignment: i64) -> i64 {
    -bytes
}

/// Indexes of the general registers.
pub mod registers {
    pub const RAX: usize = 0;
    pub const RCX: usize = 1;
    pub const RDX: usize = 2;
    pub const RSP: usize = 4;
    pub const RBP: usize = 5;
    pub const RSI: usize = 6;
    pub const RDI: usize = 7;
    pub const R8: usize = 8;
    /// In the order of [`Saved`](tracer_symbols::arch::Saved).
    pub const CALLEE_SAVED: [usize; 6] = [3, RBP, 12, 13, 14, 15];
    pub const CALLER_SAVED: [usize; 9] = [RAX, RCX, RDX, RSI, RDI, R8, 9, 10, 11];
}

/// The state of the emulated CPU. Every register starts unknown.
#[derive(Clone, Default)]
pub struct Cpu {
    pub ip: u64,
    pub thread_pointer: Option<u64>,
    general: [PartlyKnown; 16],
    /// The low 128 bits of each vector register.
    vectors: [Option<u128>; 16],
    flags: Flags,
}

/// Code often sets just the low byte of a register that holds rubbish, so each bit is known or not.
#[derive(Clone, Copy, Default)]
struct PartlyKnown {
    bits: u64,
    known: u64,
}

impl Cpu {
    pub fn register(&self, index: usize) -> Option<u64> {
        let PartlyKnown { bits, known } = self.general[index];
        (known == u64::MAX).then_some(bits)
    }

    pub fn set_register(&mut self, index: usize, value: Option<u64>) {
        self.general[index] =
            value.map_or_else(PartlyKnown::default, |bits| PartlyKnown { bits, known: u64::MAX });
    }

    pub fn set_stack_pointer(&mut self, addr: u64) {
        self.set_register(RSP, Some(addr));
    }

    /// The first three arguments. They are valid only at the beginning of a function.
    pub fn arguments(&self) -> [Option<u64>; 3] {
        [RDI, RSI, RDX].map(|index| self.register(index))
    }

    /// Sets every argument that is passed in a register.
    pub fn set_all_arguments(&mut self, value: u64) {
        for index in [RDI, RSI, RDX, RCX, R8, R8 + 1] {
            self.set_register(index, Some(value));
        }
    }

    /// Sets the result of the call that has just returned.
    pub fn set_result(&mut self, value: u64) {
        self.set_register(RAX, Some(value));
    }

    /// Goes on at `ip` in a frame of which only these registers are known.
    pub(super) fn enter_frame(&mut self, ip: u64, sp: u64, saved: &[Option<u64>]) {
        *self = Self { ip, thread_pointer: self.thread_pointer, ..Self::default() };
        self.set_stack_pointer(sp);
        for (index, &value) in CALLEE_SAVED.into_iter().zip(saved) {
            self.set_register(index, value);
        }
    }

    /// Sets the selector of a landing pad, which in C++ then says that no handler matches.
    pub(super) fn clear_selector(&mut self) {
        self.set_register(RDX, Some(0));
    }

    /// The kind of an atomic instruction, and for a compare-and-swap the value that it offered to
    /// store.
    pub(super) fn atomic_kind(&self, instruction: &Instruction) -> (AtomicKind, Option<u64>) {
        match instruction.mnemonic() {
            Mnemonic::Xchg => (AtomicKind::Swap, None),
            Mnemonic::Cmpxchg => (AtomicKind::CompareAndSwap, self.get(instruction.op1_register())),
            _ => (AtomicKind::Arithmetic, None),
        }
    }

    pub(super) fn call(
        &mut self,
        function: u64,
        argument: u64,
        memory: &mut Sandbox<'_>,
    ) -> Result<(), Stop> {
        self.set_register(RDI, Some(argument));
        let returns_to = std::mem::replace(&mut self.ip, function);
        self.push(Some(returns_to), memory)
    }

    /// Returns from the function that is about to begin, as if it had run.
    pub(super) fn return_with(
        &mut self,
        result: Option<u64>,
        memory: &mut Sandbox<'_>,
    ) -> Result<(), Stop> {
        for index in CALLER_SAVED {
            self.set_register(index, None);
        }
        self.vectors = Default::default();
        self.flags = Flags::default();
        self.set_register(RAX, result);
        self.ip = self.pop(memory)?.ok_or(Stop::Unknown)?;
        Ok(())
    }

    fn push(&mut self, value: Option<u64>, memory: &mut Sandbox<'_>) -> Result<(), Stop> {
        let sp = self.register(RSP).ok_or(Stop::Unknown)?.wrapping_sub(8);
        self.set_stack_pointer(sp);
        memory.store(sp, 8, value.map(u128::from))
    }

    fn pop(&mut self, memory: &mut Sandbox<'_>) -> Result<Option<u64>, Stop> {
        let sp = self.register(RSP).ok_or(Stop::Unknown)?;
        self.set_stack_pointer(sp.wrapping_add(8));
        memory.load_word(sp)
    }
}

pub fn decode(code: &[u8], addr: u64) -> Instruction {
    Decoder::with_ip(64, code, addr, DecoderOptions::NONE).decode()
}

/// The first instruction of a function at which a uprobe is cheap, and the first argument is still
/// where it came. The kernel imitates pushes and branches, and has to single-step all else.
pub fn first_cheap_probe_site(code: &[u8], addr: u64) -> u64 {
    for instruction in Decoder::with_ip(64, code, addr, DecoderOptions::NONE).into_iter().take(8) {
        let is_push = instruction.mnemonic() == Mnemonic::Push;
        if is_push || instruction.op0_kind() == OpKind::NearBranch64 {
            return instruction.ip();
        }
        let writes_argument = instruction.op0_register().full_register() == Register::RDI;
        if writes_argument || instruction.flow_control() != FlowControl::Next {
            break;
        }
    }
    addr
}
