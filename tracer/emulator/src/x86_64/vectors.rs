//! The 128-bit instructions with which ordinary code copies and clears, hash tables probe, and loops over
//! integers are vectorised.

use iced_x86::{Mnemonic, OpKind};

use super::operands::Operands;
use crate::run::Stop;

const LOW: u128 = u64::MAX as u128;

impl Operands<'_, '_> {
    pub fn vector(&mut self) -> Result<bool, Stop> {
        use Mnemonic::*;
        let count = self.instruction.op_count();
        let registers = || (0..count).map(|operand| self.instruction.op_register(operand));
        let is_plain = registers().any(|register| register.is_xmm())
            && registers().all(|register| register.size() <= 16 && register.number() < 16)
            && self.instruction.op_mask() == iced_x86::Register::None;
        if !is_plain || count < 2 {
            return Ok(false);
        }
        // The last two operands are the sources, both with AVX's three and with SSE's two.
        let (first, second) = (count - 2, count - 1);
        let is_between_registers = self.instruction.memory_size().size() == 0;
        let value = match self.instruction.mnemonic() {
            Movups | Movaps | Movupd | Movapd | Movdqu | Movdqa => self.read_vector(1)?,
            Vmovups | Vmovaps | Vmovupd | Vmovapd | Vmovdqu | Vmovdqa => self.read_vector(1)?,
            Movq | Vmovq => self.read_vector(1)?.map(|value| value & LOW),
            Movd | Vmovd => self.read_vector(1)?.map(|value| value & u128::from(u32::MAX)),
            Movsd | Movss | Vmovsd | Vmovss if !is_between_registers => self.read_vector(1)?,
            Xorps | Xorpd | Pxor | Vxorps | Vxorpd | Vpxor => {
                self.combine(first, second, Some(0), |a, b| a ^ b)?
            }
            Por | Orps | Vpor => self.combine(first, second, None, |a, b| a | b)?,
            Pand | Andps | Vpand => self.combine(first, second, None, |a, b| a & b)?,
            Pandn | Andnps | Vpandn => self.combine(first, second, Some(0), |a, b| !a & b)?,
            mnemonic if let Some((bits, operation)) = in_each_lane(mnemonic) => {
                let with_itself = matches!(operation, Lane::Equal).then_some(!0);
                self.combine(first, second, with_itself, |a, b| operation.apply(bits, a, b))?
            }
            Punpcklqdq | Movlhps | Vpunpcklqdq => {
                self.combine(first, second, None, |a, b| a & LOW | b << 64)?
            }
            Punpcklbw | Vpunpcklbw => self.combine(first, second, None, interleave_bytes)?,
            Pshuflw | Vpshuflw => {
                let order = self.instruction.immediate8();
                self.read_vector(1)?.map(|value| value & !LOW | shuffle(value, order, 16))
            }
            Vpbroadcastb => {
                self.read_vector(1)?.map(|value| u128::from_le_bytes([value as u8; 16]))
            }
            Pmovmskb | Vpmovmskb => self.read_vector(1)?.map(top_bits_of_bytes),
            Pshufd | Vpshufd => {
                let order = self.instruction.immediate8();
                self.read_vector(1)?.map(|value| shuffle(value, order, 32))
            }
            _ => return Ok(false),
        };
        self.write_vector(value).map(|()| true)
    }

    /// `with_itself` is the result for any register and that same register, if there is just one.
    fn combine(
        &mut self,
        first: u32,
        second: u32,
        with_itself: Option<u128>,
        operation: impl Fn(u128, u128) -> u128,
    ) -> Result<Option<u128>, Stop> {
        if with_itself.is_some() && self.are_one_register(first, second) {
            return Ok(with_itself);
        }
        Ok(self.read_vector(first)?.zip(self.read_vector(second)?).map(|(a, b)| operation(a, b)))
    }

    fn memory_bytes(&self) -> u32 {
        self.instruction.memory_size().size().min(16) as u32
    }

    fn read_vector(&mut self, operand: u32) -> Result<Option<u128>, Stop> {
        let register = self.instruction.op_register(operand);
        match self.instruction.op_kind(operand) {
            OpKind::Memory => self.load(operand, self.memory_bytes()),
            _ if register.is_xmm() => Ok(self.cpu.vectors[register.number()]),
            _ => Ok(self.cpu.get(register).map(u128::from)),
        }
    }

    fn write_vector(&mut self, value: Option<u128>) -> Result<(), Stop> {
        let register = self.instruction.op0_register();
        match self.instruction.op0_kind() {
            OpKind::Memory => return self.store(0, self.memory_bytes(), value),
            _ if register.is_xmm() => self.cpu.vectors[register.number()] = value,
            _ => self.cpu.set(register, value.map(|value| value as u64)),
        }
        Ok(())
    }
}

/// What is done to the same lane of two vectors.
#[derive(Clone, Copy)]
enum Lane {
    Add,
    Subtract,
    Equal,
    SignedGreater,
    UnsignedMin,
    UnsignedMax,
}

/// With the bits of a lane.
fn in_each_lane(mnemonic: Mnemonic) -> Option<(u32, Lane)> {
    use Mnemonic::*;
    Some(match mnemonic {
        Paddb | Vpaddb => (8, Lane::Add),
        Paddw | Vpaddw => (16, Lane::Add),
        Paddd | Vpaddd => (32, Lane::Add),
        Paddq | Vpaddq => (64, Lane::Add),
        Psubb | Vpsubb => (8, Lane::Subtract),
        Psubw | Vpsubw => (16, Lane::Subtract),
        Psubd | Vpsubd => (32, Lane::Subtract),
        Psubq | Vpsubq => (64, Lane::Subtract),
        Pcmpeqb | Vpcmpeqb => (8, Lane::Equal),
        Pcmpeqw | Vpcmpeqw => (16, Lane::Equal),
        Pcmpeqd | Vpcmpeqd => (32, Lane::Equal),
        Pcmpgtb | Vpcmpgtb => (8, Lane::SignedGreater),
        Pcmpgtw | Vpcmpgtw => (16, Lane::SignedGreater),
        Pcmpgtd | Vpcmpgtd => (32, Lane::SignedGreater),
        Pminub | Vpminub => (8, Lane::UnsignedMin),
        Pmaxub | Vpmaxub => (8, Lane::UnsignedMax),
        _ => return None,
    })
}

impl Lane {
    fn apply(self, bits: u32, a: u128, b: u128) -> u128 {
        let (ones, sign): (u128, u128) = ((1 << bits) - 1, 1 << (bits - 1));
        let of_lane = |a: u128, b: u128| match self {
            Self::Add => a + b,
            Self::Subtract => a.wrapping_sub(b),
            Self::Equal => ones * u128::from(a == b),
            Self::SignedGreater => ones * u128::from(a ^ sign > b ^ sign),
            Self::UnsignedMin => a.min(b),
            Self::UnsignedMax => a.max(b),
        };
        let lanes = (0..128).step_by(bits as usize);
        lanes.map(|at| (of_lane(a >> at & ones, b >> at & ones) & ones) << at).sum()
    }
}

fn top_bits_of_bytes(value: u128) -> u128 {
    (0..16).map(|byte| (value >> (8 * byte + 7) & 1) << byte).sum()
}

/// The low halves of the two, byte by byte.
fn interleave_bytes(a: u128, b: u128) -> u128 {
    let (a, b) = (a.to_le_bytes(), b.to_le_bytes());
    u128::from_le_bytes(std::array::from_fn(|index| [a, b][index % 2][index / 2]))
}

/// Reorders the four lowest lanes of `bits` bits.
fn shuffle(value: u128, order: u8, bits: u8) -> u128 {
    let lane = |index: u8| value >> (bits * (index & 3)) & ((1 << bits) - 1);
    (0..4).map(|index| lane(order >> (2 * index)) << (bits * index)).sum()
}
