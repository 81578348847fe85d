//! Integer arithmetic and logic. An unknown operand makes the result and the flags unknown.

use iced_x86::{Mnemonic, OpKind, Register};

use super::flags::Flags;
use super::operands::{Operands, mask, signed};
use crate::run::Stop;

/// A result, and the flags after it.
type Outcome = (u64, Flags);

impl Operands<'_, '_> {
    #[inline]
    pub fn calculate(&mut self) -> Result<bool, Stop> {
        use Mnemonic::*;
        let (mnemonic, count) = (self.instruction.mnemonic(), self.instruction.op_count());
        let is_test_of_a_bit = matches!(mnemonic, Bt | Bts | Btr | Btc);
        // With a register for the bit's number, these reach beyond their operand.
        if count == 0 || (is_test_of_a_bit && self.indexes_memory_by_register()) {
            return Ok(false);
        }
        let (bits, flags) = (self.bits(0), self.cpu.flags);
        let outcome = match mnemonic {
            Xor | Sub | Sbb if self.are_one_register(0, 1) => binary(mnemonic, 0, 0, bits, flags),
            Add | Adc | Sub | Sbb | Cmp | And | Or | Xor | Test | Shl | Shr | Sar | Rol | Ror
            | Bt | Bts | Btr | Btc => {
                let both = self.read(0)?.zip(self.read(1)?);
                both.and_then(|(a, b)| binary(mnemonic, a, b, bits, flags))
            }
            Inc | Dec | Neg | Not | Bswap => self.read(0)?.map(|a| unary(mnemonic, a, bits, flags)),
            Bsf | Bsr | Tzcnt | Lzcnt | Popcnt => {
                let (old, source) = (self.read(0)?, self.read(1)?);
                source.and_then(|source| count_bits(mnemonic, source, old, bits))
            }
            Imul if count > 1 => {
                let both = self.read(count - 2)?.zip(self.read(count - 1)?);
                both.map(|(a, b)| multiply(a, b, bits, true)).map(|(low, _, flags)| (low, flags))
            }
            Mul | Imul | Div if bits >= 32 => return self.widening(bits).map(|()| true),
            Xadd => return self.exchange_and_add(bits).map(|()| true),
            Cmpxchg => return self.compare_and_exchange(bits).map(|()| true),
            _ => return Ok(false),
        };
        self.cpu.flags = outcome.map(|(_, flags)| flags).unwrap_or_default();
        if !matches!(mnemonic, Cmp | Test | Bt) {
            self.write(0, outcome.map(|(result, _)| result))?;
        }
        Ok(true)
    }

    fn indexes_memory_by_register(&self) -> bool {
        self.instruction.op0_kind() == OpKind::Memory
            && self.instruction.op1_kind() == OpKind::Register
    }

    /// Multiplies or divides, in the forms that work on a pair of registers.
    fn widening(&mut self, bits: u32) -> Result<(), Stop> {
        let (low, high) = if bits == 64 {
            (Register::RAX, Register::RDX)
        } else {
            (Register::EAX, Register::EDX)
        };
        let both = self.cpu.get(low).zip(self.read(0)?);
        let result = match (self.instruction.mnemonic(), both, self.cpu.get(high)) {
            (Mnemonic::Div, Some((a, divisor)), Some(top)) => {
                let dividend = u128::from(top) << bits | u128::from(a);
                let quotient = dividend.checked_div(divisor.into());
                let quotient = quotient.filter(|&it| it <= mask(bits).into()).ok_or(Stop::Fault)?;
                Some((quotient as u64, (dividend % u128::from(divisor)) as u64, Flags::default()))
            }
            (Mnemonic::Div, ..) | (_, None, _) => None,
            (mnemonic, Some((a, b)), _) => Some(multiply(a, b, bits, mnemonic == Mnemonic::Imul)),
        };
        self.cpu.set(low, result.map(|(low, ..)| low));
        self.cpu.set(high, result.map(|(_, high, _)| high));
        self.cpu.flags = result.map(|(.., flags)| flags).unwrap_or_default();
        Ok(())
    }

    fn exchange_and_add(&mut self, bits: u32) -> Result<(), Stop> {
        let old = self.read(0)?;
        let outcome = old.zip(self.read(1)?).map(|(a, b)| add(a, b, false, bits));
        self.cpu.flags = outcome.map(|(_, flags)| flags).unwrap_or_default();
        self.write(0, outcome.map(|(sum, _)| sum))?;
        if self.are_one_register(0, 1) { Ok(()) } else { self.write(1, old) }
    }

    fn compare_and_exchange(&mut self, bits: u32) -> Result<(), Stop> {
        let accumulator = match bits {
            8 => Register::AL,
            16 => Register::AX,
            32 => Register::EAX,
            _ => Register::RAX,
        };
        let (expected, found) =
            self.cpu.get(accumulator).zip(self.read(0)?).ok_or(Stop::Unknown)?;
        self.cpu.flags = subtract(expected, found, false, bits).1;
        if expected == found {
            let new = self.read(1)?;
            return self.write(0, new);
        }
        self.cpu.set(accumulator, Some(found));
        Ok(())
    }
}

fn fits(value: i128, bits: u32) -> bool {
    value == signed(value as u64, bits).into()
}

fn add(a: u64, b: u64, carry: bool, bits: u32) -> Outcome {
    let sum = u128::from(a) + u128::from(b) + u128::from(carry);
    let exact = i128::from(signed(a, bits)) + i128::from(signed(b, bits)) + i128::from(carry);
    (sum as u64, Flags::of(sum as u64, bits).with(sum > mask(bits).into(), !fits(exact, bits)))
}

fn subtract(a: u64, b: u64, borrow: bool, bits: u32) -> Outcome {
    let difference = i128::from(a) - i128::from(b) - i128::from(borrow);
    let exact = i128::from(signed(a, bits)) - i128::from(signed(b, bits)) - i128::from(borrow);
    let result = difference as u64;
    (result, Flags::of(result, bits).with(difference < 0, !fits(exact, bits)))
}

/// Returns the product's low half, its high half and the flags.
fn multiply(a: u64, b: u64, bits: u32, is_signed: bool) -> (u64, u64, Flags) {
    let (product, overflows) = if is_signed {
        let product = i128::from(signed(a, bits)) * i128::from(signed(b, bits));
        (product as u128, !fits(product, bits))
    } else {
        let product = u128::from(a) * u128::from(b);
        (product, product > mask(bits).into())
    };
    (product as u64, (product >> bits) as u64, Flags::default().with(overflows, overflows))
}

fn binary(mnemonic: Mnemonic, a: u64, b: u64, bits: u32, flags: Flags) -> Option<Outcome> {
    use Mnemonic::*;
    let logic = |result| (result, Flags::of(result, bits).with(false, false));
    let bit = 1 << (b % u64::from(bits));
    let tested = Flags { carry: Some(a & bit != 0), zero: flags.zero, ..Flags::default() };
    Some(match mnemonic {
        Add => add(a, b, false, bits),
        Adc => add(a, b, flags.carry?, bits),
        Sub | Cmp => subtract(a, b, false, bits),
        Sbb => subtract(a, b, flags.carry?, bits),
        And | Test => logic(a & b),
        Or => logic(a | b),
        Xor => logic(a ^ b),
        Bt | Bts => (a | bit, tested),
        Btr => (a & !bit, tested),
        Btc => (a ^ bit, tested),
        _ => shift(mnemonic, a, b as u32 % bits.max(32), bits, flags),
    })
}

/// The overflow flag is left unknown, since it is defined only for a count of one.
fn shift(mnemonic: Mnemonic, a: u64, count: u32, bits: u32, flags: Flags) -> Outcome {
    if count == 0 {
        return (a, flags);
    }
    let rotated = |left: u32| {
        let doubled = u128::from(a) << bits | u128::from(a);
        let result = (doubled >> (bits - left % bits)) as u64;
        (result, Flags { carry: None, overflow: None, ..flags })
    };
    let (result, last_out) = match mnemonic {
        Mnemonic::Rol => return rotated(count),
        Mnemonic::Ror => return rotated(bits - count % bits),
        Mnemonic::Shl => (a << count, (u128::from(a) << count >> bits) as u64),
        Mnemonic::Shr => (a >> count, a >> (count - 1)),
        _ => ((signed(a, bits) >> count) as u64, (signed(a, bits) >> (count - 1)) as u64),
    };
    let carry = (count < bits).then_some(last_out & 1 != 0);
    (result, Flags { carry, ..Flags::of(result, bits) })
}

fn unary(mnemonic: Mnemonic, a: u64, bits: u32, flags: Flags) -> Outcome {
    let keeping_carry = |(result, after): Outcome| (result, Flags { carry: flags.carry, ..after });
    match mnemonic {
        Mnemonic::Inc => keeping_carry(add(a, 1, false, bits)),
        Mnemonic::Dec => keeping_carry(subtract(a, 1, false, bits)),
        Mnemonic::Neg => subtract(0, a, false, bits),
        Mnemonic::Not => (!a, flags),
        _ => (a.swap_bytes() >> (64 - bits), flags),
    }
}

/// `bsf` and `bsr` leave `old` in place if there is no bit to find.
fn count_bits(mnemonic: Mnemonic, source: u64, old: Option<u64>, bits: u32) -> Option<Outcome> {
    let scanned = Flags { zero: Some(source == 0), ..Flags::default() };
    let counted = |count: u32| {
        let flags = Flags { carry: Some(source == 0), zero: Some(count == 0), ..Flags::default() };
        (count.into(), flags)
    };
    Some(match mnemonic {
        Mnemonic::Bsf | Mnemonic::Bsr if source == 0 => (old?, scanned),
        Mnemonic::Bsf => (source.trailing_zeros().into(), scanned),
        Mnemonic::Bsr => (source.ilog2().into(), scanned),
        Mnemonic::Tzcnt => counted(source.trailing_zeros().min(bits)),
        Mnemonic::Lzcnt => counted(source.leading_zeros() - (64 - bits)),
        _ => (source.count_ones().into(), scanned),
    })
}
