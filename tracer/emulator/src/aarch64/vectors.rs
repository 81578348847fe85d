//! Compilers copy and clear memory through the vector registers, so moves are followed. Sums are not.

use super::{Cpu, Instruction, RD, RM, RN, ones};

impl Cpu {
    pub(super) fn with_vectors(&mut self, op: Instruction) {
        let (rd, rn) = (op.register(RD), op.register(RN));
        let whole_or_half =
            |value: u128| if op.bit(30) { value } else { value & u128::from(u64::MAX) };
        match () {
            () if op.is(0x5f20_fc00, 0x1e20_0000) => self.convert(op),
            // To fixed point.
            () if op.is(0x5f3e_0000, 0x1e18_0000) => self.set(rd, None),
            // fcmp and fccmp
            () if op.is(0x5f20_3c00, 0x1e20_2000) || op.is(0x5f20_0c00, 0x1e20_0400) => {
                self.flags = None
            }
            () if op.is(0x9fe0_8400, 0x0e00_0400) => self.copy_element(op),
            () if op.is(0x9ff8_0c00, 0x0f00_0400) => {
                self.vectors[rd] = immediate(op).map(|half| whole_or_half(repeated(half, 64)))
            }
            // mov, which is an orr
            () if op.is(0xbfe0_fc00, 0x0ea0_1c00) && rn == op.register(RM) => {
                self.vectors[rd] = self.vectors[rn].map(whole_or_half)
            }
            // fmov
            () if op.is(0xffbf_fc00, 0x1e20_4000) => {
                self.vectors[rd] =
                    self.vectors[rn].map(|it| it & u128::from(ones(32 << op.bits(22, 22))))
            }
            () => self.vectors[rd] = None,
        }
    }

    /// Between a general register and a vector one. Only `fmov` leaves the bits as they are.
    fn convert(&mut self, op: Instruction) {
        let (rd, rn, mask) = (op.register(RD), op.register(RN), ones(op.width()));
        let is_low_half = op.bits(20, 19) == 0 && !op.bit(23);
        match op.bits(18, 16) {
            0b110 if is_low_half => self.set(rd, self.vectors[rn].map(|it| it as u64 & mask)),
            0b111 if is_low_half => self.vectors[rd] = self.get(rn).map(|it| (it & mask).into()),
            0b010 | 0b011 | 0b111 => self.vectors[rd] = None,
            _ => self.set(rd, None),
        }
    }

    /// dup, ins, umov and smov.
    fn copy_element(&mut self, op: Instruction) {
        let (rd, rn, place) = (op.register(RD), op.register(RN), op.bits(20, 16));
        let scale = place.trailing_zeros().min(3);
        let width = 8 << scale;
        let offset = (place >> (scale + 1)) * width;
        let element = |offset: u32| self.vectors[rn].map(|it| (it >> offset) as u64 & ones(width));
        let general = self.get(rn).map(|it| it & ones(width));
        let inserted = |value: Option<u64>| {
            let others = self.vectors[rd]? & !(u128::from(ones(width)) << offset);
            Some(others | u128::from(value?) << offset)
        };
        let filled = |value| repeated(value, width) >> if op.bit(30) { 0 } else { 64 };
        self.vectors[rd] = match (op.bit(29), op.bits(14, 11)) {
            (true, from) => inserted(element((from >> scale) * width)),
            (_, 0b0000) => element(offset).map(filled),
            (_, 0b0001) => general.map(filled),
            (_, 0b0011) => inserted(general),
            (_, 0b0111) => return self.set(rd, element(offset)),
            _ => return self.set(rd, None),
        };
    }
}

fn repeated(element: u64, width: u32) -> u128 {
    u128::from(element) * (u128::MAX / u128::from(ones(width)))
}

/// The low 64 bits of the value that a `movi` or an `mvni` sets.
fn immediate(op: Instruction) -> Option<u64> {
    let (byte, mode) = (u64::from(op.bits(18, 16) << 5 | op.bits(9, 5)), op.bits(15, 12));
    let value = match (mode, op.bit(29)) {
        (0b1110, true) => {
            return Some((0..8).map(|bit| ((byte >> bit & 1) * 0xff) << (8 * bit)).sum());
        }
        (0b1110, false) => repeated(byte, 8),
        (0b0000 | 0b0010 | 0b0100 | 0b0110, _) => repeated(byte << (4 * mode), 32),
        (0b1000 | 0b1010, _) => repeated(byte << (4 * (mode & 0b10)), 16),
        _ => return None,
    };
    Some(if op.bit(29) { !value } else { value } as u64)
}
