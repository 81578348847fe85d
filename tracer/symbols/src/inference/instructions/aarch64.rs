//! The effects of arm64 instructions. The patterns are those of the Arm Architecture Reference Manual.

use super::{Effect, Instruction, Target};

/// The registers below this one are not kept across a call.
const FIRST_CALLEE_SAVED: usize = 19;

#[derive(Clone, Copy, Default)]
enum Value {
    #[default]
    Unknown,
    Constant(u32),
    Page(u64),
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    /// The bits from `high` down to `low`, both included.
    fn bits(self, high: u32, low: u32) -> u32 {
        self.0 >> low & u32::MAX >> (31 - (high - low))
    }

    fn signed(self, high: u32, low: u32) -> i64 {
        ((self.0 << (31 - high)) as i32 >> (31 - high + low)).into()
    }

    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn is_call(self) -> bool {
        self.is(0xfc00_0000, 0x9400_0000)
    }

    /// Where a branch at `at` leads, whose distance is in these bits.
    fn target(self, at: u64, high: u32, low: u32) -> u64 {
        at.wrapping_add_signed(4 * self.signed(high, low))
    }
}

fn words(code: &[u8], start: u64) -> impl Iterator<Item = (u64, Word)> {
    let words = code.as_chunks().0.iter().map(|&bytes| Word(u32::from_le_bytes(bytes)));
    (0..).map(move |index| start.wrapping_add(4 * index)).zip(words)
}

pub fn calls(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    words(code, start).filter(|(_, op)| op.is_call()).map(|(at, op)| op.target(at, 25, 0))
}

pub fn references(code: &[u8], start: u64, mut visit: impl FnMut(u64, u64)) {
    let mut registers = [Value::Unknown; 32];
    for (at, op) in words(code, start) {
        match flow(at, op, &mut registers).or_else(|| data(at, op, &mut registers)) {
            Some(Effect::Call { target: Target::Direct(to), .. })
            | Some(Effect::Jump(to) | Effect::Address(to)) => visit(at, to),
            _ => {}
        }
    }
}

pub fn decode(code: &[u8], start: u64) -> Vec<Instruction> {
    let mut registers = [Value::Unknown; 32];
    let decode = |(at, op)| {
        let effect = flow(at, op, &mut registers).or_else(|| data(at, op, &mut registers))?;
        Some(Instruction { bytes: at..at.wrapping_add(4), effect })
    };
    words(code, start).filter_map(decode).collect()
}

fn flow(at: u64, op: Word, registers: &mut [Value; 32]) -> Option<Effect> {
    const ISB: u32 = 0xd503_3fdf;
    const YIELD: u32 = 0xd503_203f;
    let mut call = |target| {
        let constants = [0, 1, 2, 3].map(|index| match registers[index] {
            Value::Constant(number) => Some(number),
            _ => None,
        });
        registers[..FIRST_CALLEE_SAVED].fill(Value::Unknown);
        Effect::Call { target, constants }
    };
    Some(match op.0 {
        _ if op.is_call() => call(Target::Direct(op.target(at, 25, 0))),
        _ if op.is(0xffff_fc1f, 0xd63f_0000) => call(Target::Unknown),
        _ if op.is(0xfc00_0000, 0x1400_0000) => Effect::Jump(op.target(at, 25, 0)),
        // These are `b.cond`, and `cbz` with its kin.
        _ if op.is(0xff00_0000, 0x5400_0000) || op.is(0x7e00_0000, 0x3400_0000) => {
            Effect::Branch(op.target(at, 23, 5))
        }
        _ if op.is(0x7e00_0000, 0x3600_0000) => Effect::Branch(op.target(at, 18, 5)),
        // These are `ret` and `br`, and then `brk`.
        _ if op.is(0xfe00_0000, 0xd600_0000) => Effect::End,
        _ if op.is(0xffe0_001f, 0xd420_0000) => Effect::Trap,
        ISB | YIELD => Effect::SpinHint,
        _ => return None,
    })
}

fn data(at: u64, op: Word, registers: &mut [Value; 32]) -> Option<Effect> {
    let is_exclusive_load = op.is(0x3fe0_0000, 0x0840_0000);
    let (is_compare, is_update) =
        (op.is(0x3fa0_7c00, 0x08a0_7c00), op.is(0x3f20_0c00, 0x3820_0000));
    // Among the updates is `ldapr`, which only loads.
    if is_exclusive_load || is_compare || (is_update && op.bits(15, 12) != 0b1100) {
        return Some(Effect::Atomic { width: 1 << op.bits(31, 30) });
    }
    let is_store = op.is(0x0a40_0000, 0x0800_0000);
    if is_store {
        return None;
    }
    let distance = op.signed(23, 5) << 2 | i64::from(op.bits(30, 29));
    let (value, address) = match registers[op.bits(9, 5) as usize] {
        _ if op.is(0x9f00_0000, 0x9000_0000) => {
            (Value::Page((at & !0xfff).wrapping_add_signed(distance << 12)), None)
        }
        _ if op.is(0x9f00_0000, 0x1000_0000) => {
            (Value::Unknown, Some(at.wrapping_add_signed(distance)))
        }
        Value::Page(page) if op.is(0xffc0_0000, 0x9100_0000) => {
            (Value::Unknown, Some(page | u64::from(op.bits(21, 10))))
        }
        // These are `movz` and `movn`, with no shift.
        _ if op.is(0x7fe0_0000, 0x5280_0000) => (Value::Constant(op.bits(20, 5)), None),
        _ if op.is(0x7fe0_0000, 0x1280_0000) => (Value::Constant(!op.bits(20, 5)), None),
        _ => (Value::Unknown, None),
    };
    registers[op.bits(4, 0) as usize] = value;
    address.map(Effect::Address)
}
