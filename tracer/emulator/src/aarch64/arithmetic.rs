//! Instructions on the general registers.

use super::{Cpu, Instruction, RA, RD, RM, RN, ones, sign_extend};

impl Cpu {
    pub(super) fn with_immediate(&mut self, op: Instruction, at: u64) {
        let (rd, width) = (op.register(RD), op.width());
        match op.bits(25, 23) {
            // adr and adrp
            0b000 | 0b001 => {
                let offset = op.signed(23, 5) << 2 | i64::from(op.bits(30, 29));
                let (base, offset) =
                    if op.bit(31) { (at & !0xfff, offset << 12) } else { (at, offset) };
                self.set(rd, Some(base.wrapping_add_signed(offset)));
            }
            0b010 => {
                let immediate = u64::from(op.bits(21, 10)) << (12 * op.bits(22, 22));
                let sum = self.add_or_subtract(op, self.general[op.register(RN)], Some(immediate));
                self.set_sp_unless_flags(op.bit(29), rd, sum);
            }
            0b100 => {
                let result = self.logic(op, self.operand(op, RN), bit_mask(op));
                self.set_sp_unless_flags(op.bits(30, 29) == 0b11, rd, result);
            }
            // movn, movz and movk
            0b101 => {
                let shift = 16 * op.bits(22, 21);
                let part = u64::from(op.bits(20, 5)) << shift;
                self.write(
                    op,
                    match op.bits(30, 29) {
                        0b00 => Some(!part),
                        0b10 => Some(part),
                        _ => self.get(rd).map(|old| old & !(0xffff << shift) | part),
                    },
                );
            }
            0b110 => self.write(op, self.bit_field(op)),
            // extr
            0b111 => {
                let both = self.operand(op, RN).zip(self.operand(op, RM));
                let joined = both.map(|(high, low)| u128::from(high) << width | u128::from(low));
                self.write(op, joined.map(|joined| (joined >> op.bits(15, 10)) as u64));
            }
            _ => self.set_or_sp(rd, None),
        }
    }

    pub(super) fn with_registers(&mut self, op: Instruction) {
        let (first, second) = (self.operand(op, RN), self.operand(op, RM));
        let shifted = || second.map(|it| shift(it, op.bits(23, 22), op.bits(15, 10), op.width()));
        let result = match (op.bit(28), op.bits(24, 21)) {
            (false, 0b0000..=0b0111) => {
                let second = shifted().map(|it| if op.bit(21) { !it } else { it });
                self.logic(op, first, second)
            }
            (false, _) if !op.bit(21) => self.add_or_subtract(op, first, shifted()),
            (false, _) => {
                let second = self.get(op.register(RM)).map(|it| extend(it, op.bits(15, 13)));
                let second = second.map(|it| it << op.bits(12, 10));
                let sum = self.add_or_subtract(op, self.general[op.register(RN)], second);
                return self.set_sp_unless_flags(op.bit(29), op.register(RD), sum);
            }
            // adc and sbc
            (true, 0b0000) => {
                let carry = self.flags.map(|flags| flags & 0b10 != 0);
                self.add(op, first, second.map(|it| if op.bit(30) { !it } else { it }), carry)
            }
            // ccmn and ccmp
            (true, 0b0010) => {
                let second = if op.bit(11) { Some(op.bits(20, 16).into()) } else { second };
                match self.holds(op.bits(15, 12)) {
                    Some(true) => drop(self.add_or_subtract(op, first, second)),
                    holds => self.flags = holds.map(|_| op.bits(3, 0) as u8),
                }
                return;
            }
            // csel, csinc, csinv and csneg
            (true, 0b0100) => self.holds(op.bits(15, 12)).and_then(|holds| {
                let other = second.map(|it| if op.bit(30) { !it } else { it });
                if holds { first } else { other.map(|it| it.wrapping_add(op.bit(10).into())) }
            }),
            (true, 0b0110) if op.bit(30) => first.and_then(|it| unary(op, it)),
            (true, 0b0110) => first.zip(second).and_then(|(a, b)| binary(op, a, b)),
            (true, 0b1000..) => {
                let addend = self.get(op.register(RA));
                first.zip(second).zip(addend).map(|((a, b), addend)| multiply(op, a, b, addend))
            }
            _ => None,
        };
        self.write(op, result);
    }

    fn operand(&self, op: Instruction, field: u32) -> Option<u64> {
        self.get(op.register(field)).map(|value| value & ones(op.width()))
    }

    fn write(&mut self, op: Instruction, value: Option<u64>) {
        self.set(op.register(RD), value.map(|value| value & ones(op.width())));
    }

    /// The forms that set the flags write to no stack pointer, and so are comparisons.
    fn set_sp_unless_flags(&mut self, sets_flags: bool, index: usize, value: Option<u64>) {
        if sets_flags { self.set(index, value) } else { self.set_or_sp(index, value) }
    }

    fn add_or_subtract(&mut self, op: Instruction, a: Option<u64>, b: Option<u64>) -> Option<u64> {
        let subtracts = op.bit(30);
        self.add(op, a, b.map(|b| if subtracts { !b } else { b }), Some(subtracts))
    }

    fn add(
        &mut self,
        op: Instruction,
        a: Option<u64>,
        b: Option<u64>,
        carry: Option<bool>,
    ) -> Option<u64> {
        let (width, mask) = (op.width(), ones(op.width()));
        let outcome = a.zip(b).zip(carry).map(|((a, b), carry)| {
            let (a, b) = (a & mask, b & mask);
            let wide = u128::from(a) + u128::from(b) + u128::from(carry);
            let sum = wide as u64 & mask;
            let overflows = ((a ^ sum) & (b ^ sum)) >> (width - 1) == 1;
            (
                sum,
                sign_and_zero(sum, width) | u8::from(wide >> width != 0) << 1 | u8::from(overflows),
            )
        });
        let (sum, flags) = outcome.unzip();
        if op.bit(29) {
            self.flags = flags;
        }
        sum
    }

    fn logic(&mut self, op: Instruction, a: Option<u64>, b: Option<u64>) -> Option<u64> {
        let result = a.zip(b).map(|(a, b)| match op.bits(30, 29) {
            0b01 => a | b,
            0b10 => a ^ b,
            _ => a & b,
        });
        let result = result.map(|result| result & ones(op.width()));
        if op.bits(30, 29) == 0b11 {
            self.flags = result.map(|result| sign_and_zero(result, op.width()));
        }
        result
    }

    /// sbfm, bfm and ubfm, which are the shifts and extensions too.
    fn bit_field(&self, op: Instruction) -> Option<u64> {
        let (source, width) = (self.operand(op, RN)?, op.width());
        let (rotation, highest) = (op.bits(21, 16) % width, op.bits(15, 10) % width);
        let (from, length, to) = match highest.checked_sub(rotation) {
            Some(span) => (rotation, span + 1, 0),
            None => (0, highest + 1, width - rotation),
        };
        let field = source >> from & ones(length);
        Some(match op.bits(30, 29) {
            0b00 => (sign_extend(field, length) as u64) << to,
            0b01 => self.get(op.register(RD))? & !(ones(length) << to) | field << to,
            _ => field << to,
        })
    }
}

fn sign_and_zero(value: u64, width: u32) -> u8 {
    u8::from(value >> (width - 1) == 1) << 3 | u8::from(value == 0) << 2
}

/// A logical instruction's immediate: a run of ones, rotated within an element, which is repeated.
fn bit_mask(op: Instruction) -> Option<u64> {
    let (rotation, run) = (op.bits(21, 16), op.bits(15, 10));
    let element = 1 << (op.bits(22, 22) << 6 | !run & 0x3f).checked_ilog2()?;
    let pattern = shift(ones(run % element + 1), ROTATE, rotation, element);
    Some(pattern.wrapping_mul(u64::MAX / ones(element)))
}

const ROTATE: u32 = 0b11;

fn shift(value: u64, kind: u32, amount: u32, width: u32) -> u64 {
    let amount = amount % width;
    let shifted = match kind {
        0b00 => value << amount,
        0b01 => value >> amount,
        0b10 => (sign_extend(value, width) >> amount) as u64,
        _ => value >> amount | value.unbounded_shl(width - amount),
    };
    shifted & ones(width)
}

/// Extends a register's value as `option` says, which counts from `uxtb` to `sxtx`.
pub(super) fn extend(value: u64, option: u32) -> u64 {
    let width = 8 << (option & 0b11);
    if option & 0b100 == 0 { value & ones(width) } else { sign_extend(value, width) as u64 }
}

fn unary(op: Instruction, value: u64) -> Option<u64> {
    let spare = 64 - op.width();
    Some(match (op.bits(20, 10), op.width()) {
        (0b000, _) => value.reverse_bits() >> spare,
        (0b010, 32) | (0b011, 64) => value.swap_bytes() >> spare,
        (0b100, _) => (value.leading_zeros() - spare).into(),
        _ => return None,
    })
}

fn binary(op: Instruction, a: u64, b: u64) -> Option<u64> {
    let signed = |value| sign_extend(value, op.width());
    Some(match op.bits(15, 10) {
        0b00_0010 | 0b00_0011 if b == 0 => 0,
        0b00_0010 => a / b,
        0b00_0011 => signed(a).wrapping_div(signed(b)) as u64,
        code @ 0b00_1000..=0b00_1011 => shift(a, code & 0b11, b as u32, op.width()),
        _ => return None,
    })
}

fn multiply(op: Instruction, a: u64, b: u64, addend: u64) -> u64 {
    let product = match op.bits(23, 21) {
        0b001 => sign_extend(a, 32).wrapping_mul(sign_extend(b, 32)) as u64,
        0b101 => (a & ones(32)) * (b & ones(32)),
        0b010 => return ((i128::from(a as i64) * i128::from(b as i64)) >> 64) as u64,
        0b110 => return ((u128::from(a) * u128::from(b)) >> 64) as u64,
        _ => a.wrapping_mul(b),
    };
    if op.bit(15) { addend.wrapping_sub(product) } else { addend.wrapping_add(product) }
}
