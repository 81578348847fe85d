//! An interpreter for the arm64 instructions that compilers use outside of number crunching.
//!
//! Any other instruction that does not branch makes unknown what it writes, and the run goes on.
//! The groups and the names of fields are those of the Arm Architecture Reference Manual.

mod arithmetic;
mod branches;
mod loads;
#[cfg(test)]
mod tests;
mod vectors;

use std::ops::Range;

use super::memory::Sandbox;
use super::run::{AtomicKind, Flow, Stop};

pub const RELATIVE_RELOCATION: u32 = object::elf::R_AARCH64_RELATIVE;
pub const IMPORT_RELOCATIONS: [u32; 2] =
    [object::elf::R_AARCH64_GLOB_DAT, object::elf::R_AARCH64_JUMP_SLOT];

/// This fills a slot by which a library's code finds its thread-locals.
pub const TLS_RELOCATION: u32 = object::elf::R_AARCH64_TLSDESC;
/// That slot is a function and its argument, which gives an offset from the thread pointer.
pub const HAS_TLS_DESCRIPTORS: bool = true;

/// An executable's thread-locals follow two words at the thread pointer.
pub fn tls_start(_bytes: i64, alignment: i64) -> i64 {
    alignment.max(16)
}

const ARGUMENTS: Range<usize> = 0..8;
/// Where a function that returns a large value is to put it.
const RESULT_ADDRESS: usize = 8;
const CALLER_SAVED: Range<usize> = 0..19;
const LINK: usize = 30;
/// In some fields this number is the stack pointer, and in the others a register that holds zero.
const SP: usize = 31;

#[derive(Clone, Copy)]
pub struct Instruction(u32);

impl Instruction {
    /// The bits from `high` down to `low`, both included.
    fn bits(self, high: u32, low: u32) -> u32 {
        self.0 >> low & u32::MAX >> (31 - (high - low))
    }

    fn signed(self, high: u32, low: u32) -> i64 {
        sign_extend(self.bits(high, low).into(), high - low + 1)
    }

    fn bit(self, at: u32) -> bool {
        self.0 >> at & 1 == 1
    }

    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    /// The number of the register in the field that begins at bit `low`.
    fn register(self, low: u32) -> usize {
        self.bits(low + 4, low) as usize
    }

    /// The width in bits of an instruction on general registers.
    fn width(self) -> u32 {
        if self.bit(31) { 64 } else { 32 }
    }
}

// Where the fields of registers begin.
const RD: u32 = 0;
const RN: u32 = 5;
const RA: u32 = 10;
const RM: u32 = 16;

fn sign_extend(value: u64, width: u32) -> i64 {
    ((value << (64 - width)) as i64) >> (64 - width)
}

fn ones(count: u32) -> u64 {
    u64::MAX.unbounded_shr(64 - count)
}

/// The state of the emulated CPU. Every register starts unknown.
#[derive(Clone, Default)]
pub struct Cpu {
    pub ip: u64,
    pub thread_pointer: Option<u64>,
    general: [Option<u64>; 32],
    vectors: [Option<u128>; 32],
    /// The flags negative, zero, carry and overflow, from bit 3 down.
    flags: Option<u8>,
    /// What the latest atomic instruction was, with what a comparison has offered to store.
    atomic: Option<(AtomicKind, Option<u64>)>,
    exclusive: Option<Exclusive>,
}

/// Without the atomic instructions of Armv8.1, code loads a value, works on it and stores another.
#[derive(Clone, Copy, Default)]
struct Exclusive {
    /// The registers that have been written since the load, and whether anything has been tested since.
    written: u32,
    has_tested: bool,
}

impl Cpu {
    fn get(&self, index: usize) -> Option<u64> {
        if index == SP { Some(0) } else { self.general[index] }
    }

    fn set(&mut self, index: usize, value: Option<u64>) {
        if index != SP {
            self.set_or_sp(index, value);
        }
    }

    fn set_or_sp(&mut self, index: usize, value: Option<u64>) {
        self.general[index] = value;
        if let Some(exclusive) = &mut self.exclusive {
            exclusive.written |= 1 << index;
        }
    }

    pub fn set_stack_pointer(&mut self, addr: u64) {
        self.general[SP] = Some(addr);
    }

    /// The first three arguments. They are valid only at the beginning of a function.
    pub fn arguments(&self) -> [Option<u64>; 3] {
        [0, 1, 2].map(|index| self.general[index])
    }

    /// Sets every argument that is passed in a register.
    pub fn set_all_arguments(&mut self, value: u64) {
        self.general[ARGUMENTS].fill(Some(value));
        self.general[RESULT_ADDRESS] = Some(value);
    }

    /// Sets the result of the call that has just returned.
    pub fn set_result(&mut self, value: u64) {
        self.general[0] = Some(value);
    }

    /// Goes on at `ip` in a frame of which only these registers are known.
    pub(super) fn enter_frame(&mut self, ip: u64, sp: u64, saved: &[Option<u64>]) {
        *self = Self { ip, thread_pointer: self.thread_pointer, ..Self::default() };
        self.set_stack_pointer(sp);
        for (register, &value) in self.general[CALLER_SAVED.end..LINK].iter_mut().zip(saved) {
            *register = value;
        }
    }

    /// Sets the selector of a landing pad, which in C++ then says that no handler matches.
    pub(super) fn clear_selector(&mut self) {
        self.general[1] = Some(0);
    }

    /// The kind of the latest atomic instruction, and for a compare-and-swap the value that it offered
    /// to store.
    pub(super) fn atomic_kind(&self, _: &Instruction) -> (AtomicKind, Option<u64>) {
        self.atomic.unwrap_or((AtomicKind::Arithmetic, None))
    }

    pub(super) fn call(
        &mut self,
        function: u64,
        argument: u64,
        _: &mut Sandbox<'_>,
    ) -> Result<(), Stop> {
        (self.ip, self.general[0], self.general[LINK]) = (function, Some(argument), Some(self.ip));
        Ok(())
    }

    /// Returns from the function that is about to begin, as if it had run.
    pub(super) fn return_with(
        &mut self,
        result: Option<u64>,
        _: &mut Sandbox<'_>,
    ) -> Result<(), Stop> {
        self.general[CALLER_SAVED].fill(None);
        (self.general[0], self.vectors, self.flags) = (result, Default::default(), None);
        self.ip = self.general[LINK].ok_or(Stop::Unknown)?;
        Ok(())
    }

    pub(super) fn execute(
        &mut self,
        &op: &Instruction,
        memory: &mut Sandbox<'_>,
    ) -> Result<Flow, Stop> {
        let at = self.ip;
        self.ip = at.wrapping_add(4);
        match op.bits(28, 25) {
            0b1000 | 0b1001 => self.with_immediate(op, at),
            0b1010 | 0b1011 => return self.branch_or_system(op, at),
            0b0101 | 0b1101 => self.with_registers(op),
            0b0111 | 0b1111 => self.with_vectors(op),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => return self.load_or_store(op, at, memory),
            0b0000 => return Err(Stop::Fault),
            // Scalable vectors, which may write anything.
            _ => return Err(Stop::Unknown),
        }
        Ok(Flow::Next)
    }
}

pub fn decode(code: &[u8], _addr: u64) -> Instruction {
    Instruction(code.first_chunk().copied().map_or(0, u32::from_le_bytes))
}

/// Always the function's start, since on arm64 the kernel imitates no instruction that a function is
/// likely to begin with.
pub fn first_cheap_probe_site(_code: &[u8], addr: u64) -> u64 {
    addr
}
