//! Reading and writing an instruction's operands.

use iced_x86::{Instruction, OpKind, Register};

use super::{Cpu, PartlyKnown};
use crate::memory::Sandbox;
use crate::run::Stop;

/// One instruction at work.
pub struct Operands<'a, 'b> {
    pub cpu: &'a mut Cpu,
    pub memory: &'a mut Sandbox<'b>,
    pub instruction: &'a Instruction,
}

pub fn mask(bits: u32) -> u64 {
    u64::MAX >> (64 - bits)
}

pub fn signed(value: u64, bits: u32) -> i64 {
    (value << (64 - bits)) as i64 >> (64 - bits)
}

/// Which general register it is part of, and which bits of that.
fn place_of(register: Register) -> (usize, u32, u64) {
    let is_high_byte = (Register::AH..=Register::BH).contains(&register);
    let shift = if is_high_byte { 8 } else { 0 };
    (register.full_register().number(), shift, mask(8 * register.size() as u32) << shift)
}

impl Cpu {
    /// Of a general register of any width.
    #[inline]
    pub(super) fn get(&self, register: Register) -> Option<u64> {
        if !register.is_gpr() {
            return None;
        }
        let (index, shift, part) = place_of(register);
        let PartlyKnown { bits, known } = self.general[index];
        (known & part == part).then_some((bits & part) >> shift)
    }

    #[inline]
    pub(super) fn set(&mut self, register: Register, value: Option<u64>) {
        if !register.is_gpr() {
            return;
        }
        let (index, shift, part) = place_of(register);
        let whole = &mut self.general[index];
        // Writing the low half clears the high one.
        if register.is_gpr32() {
            *whole = PartlyKnown { bits: 0, known: u64::MAX };
        }
        whole.bits = whole.bits & !part | value.unwrap_or(0) << shift & part;
        whole.known = if value.is_some() { whole.known | part } else { whole.known & !part };
    }

    #[inline]
    pub(super) fn address_part(&self, register: Register) -> Option<u64> {
        match register {
            Register::FS => self.thread_pointer,
            Register::GS => None,
            _ if register.is_segment_register() => Some(0),
            _ => self.get(register),
        }
    }
}

impl Operands<'_, '_> {
    #[inline]
    pub fn address(&self, operand: u32) -> Option<u64> {
        let part = |register, _, _| self.cpu.address_part(register);
        self.instruction.virtual_address(operand, 0, part)
    }

    /// An immediate has the width of the first operand.
    #[inline]
    pub fn bits(&self, operand: u32) -> u32 {
        let bytes = match self.instruction.op_kind(operand) {
            OpKind::Register => self.instruction.op_register(operand).size(),
            OpKind::Memory => self.instruction.memory_size().size(),
            _ if operand > 0 => return self.bits(0),
            _ => 8,
        };
        8 * bytes.clamp(1, 8) as u32
    }

    #[inline]
    pub fn read(&mut self, operand: u32) -> Result<Option<u64>, Stop> {
        Ok(match self.instruction.op_kind(operand) {
            OpKind::Register => self.cpu.get(self.instruction.op_register(operand)),
            OpKind::Memory => self.load(operand, self.bits(operand) / 8)?.map(|value| value as u64),
            OpKind::NearBranch64 => Some(self.instruction.near_branch64()),
            _ => {
                let immediate = self.instruction.try_immediate(operand).ok();
                immediate.map(|value| value & mask(self.bits(operand)))
            }
        })
    }

    #[inline]
    pub fn write(&mut self, operand: u32, value: Option<u64>) -> Result<(), Stop> {
        if self.instruction.op_kind(operand) == OpKind::Register {
            self.cpu.set(self.instruction.op_register(operand), value);
            return Ok(());
        }
        let bits = self.bits(operand);
        self.store(operand, bits / 8, value.map(|value| (value & mask(bits)).into()))
    }

    #[inline]
    pub fn load(&mut self, operand: u32, bytes: u32) -> Result<Option<u128>, Stop> {
        match self.address(operand) {
            Some(addr) => self.memory.load(addr, bytes as usize),
            None => Ok(None),
        }
    }

    /// A write to an unknown place could change anything, so it ends the run.
    #[inline]
    pub fn store(&mut self, operand: u32, bytes: u32, value: Option<u128>) -> Result<(), Stop> {
        self.memory.store(self.address(operand).ok_or(Stop::Unknown)?, bytes as usize, value)
    }

    /// As in `xor eax, eax`, whose result does not depend on what the register held.
    pub fn are_one_register(&self, first: u32, second: u32) -> bool {
        let is_register = |operand| self.instruction.op_kind(operand) == OpKind::Register;
        is_register(first)
            && is_register(second)
            && self.instruction.op_register(first) == self.instruction.op_register(second)
    }
}
