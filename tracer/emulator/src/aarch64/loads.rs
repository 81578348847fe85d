//! Loads, stores and atomic instructions.

use super::arithmetic::extend;
use super::{
    AtomicKind, Cpu, Exclusive, Flow, Instruction, RA, RD, RM, RN, Sandbox, Stop, ones, sign_extend,
};

/// What moves between one register and memory.
#[derive(Clone, Copy)]
struct Transfer {
    bytes: usize,
    is_load: bool,
    is_vector: bool,
    /// The width to which a signed value is extended.
    signed_to: Option<u32>,
}

impl Transfer {
    fn general(bytes: usize, is_load: bool) -> Self {
        Self { bytes, is_load, is_vector: false, signed_to: None }
    }
}

impl Cpu {
    pub(super) fn load_or_store(
        &mut self,
        op: Instruction,
        at: u64,
        memory: &mut Sandbox<'_>,
    ) -> Result<Flow, Stop> {
        match (op.bits(29, 28), op.bit(26)) {
            (0b00, false) => return self.ordered(op, memory),
            (0b00, true) => self.structures(op, memory)?,
            (0b01, is_vector) if !op.bit(24) => {
                let (code, addr) = (op.bits(31, 30), at.wrapping_add_signed(4 * op.signed(23, 5)));
                let bytes = if is_vector { 4 << code } else { 4 << (code & 1) };
                let signed_to = (code == 0b10).then_some(64);
                // The last code is a prefetch.
                if code != 0b11 {
                    let transfer = Transfer { bytes, is_load: true, is_vector, signed_to };
                    self.transfer(transfer, op.register(RD), addr, memory)?;
                }
            }
            (0b10, _) => self.pair(op, memory)?,
            (0b11, false) if op.is(0x0120_0c00, 0x0020_0000) => return self.atomic(op, memory),
            // The first pattern is an ordered access with an unscaled offset.
            (0b01, false) if op.is(0x0020_0c00, 0) => self.single(op, memory)?,
            (0b11, _) => self.single(op, memory)?,
            _ => return Err(Stop::Unknown),
        }
        Ok(Flow::Next)
    }

    fn base(&self, op: Instruction) -> Result<u64, Stop> {
        self.general[op.register(RN)].ok_or(Stop::Unknown)
    }

    fn transfer(
        &mut self,
        transfer: Transfer,
        index: usize,
        addr: u64,
        memory: &mut Sandbox<'_>,
    ) -> Result<(), Stop> {
        let Transfer { bytes, is_load, is_vector, signed_to } = transfer;
        if !is_load {
            let value =
                if is_vector { self.vectors[index] } else { self.get(index).map(u128::from) };
            return memory.store(addr, bytes, value.map(|it| it & u128::MAX >> (128 - 8 * bytes)));
        }
        let value = memory.load(addr, bytes)?;
        if is_vector {
            self.vectors[index] = value;
            return Ok(());
        }
        self.set(
            index,
            value.map(|value| match signed_to {
                Some(width) => sign_extend(value as u64, 8 * bytes as u32) as u64 & ones(width),
                None => value as u64,
            }),
        );
        Ok(())
    }

    fn single(&mut self, op: Instruction, memory: &mut Sandbox<'_>) -> Result<(), Stop> {
        let (size, code, is_vector) = (op.bits(31, 30), op.bits(23, 22), op.bit(26));
        let (scale, is_load, signed_to) = match (is_vector, code, size) {
            (true, 0b10 | 0b11, 0) => (4, code == 0b11, None),
            // A prefetch.
            (false, 0b10, 0b11) => return Ok(()),
            (false, 0b10, _) => (size, true, Some(64)),
            (false, 0b11, _) => (size, true, Some(32)),
            _ => (size, code & 1 == 1, None),
        };
        let base = self.base(op)?;
        let stepped = base.wrapping_add_signed(op.signed(20, 12));
        let (addr, writes_back) = match op.bits(11, 10) {
            _ if !op.bit(29) => (stepped, false),
            _ if op.bit(24) => (base.wrapping_add(u64::from(op.bits(21, 10)) << scale), false),
            0b10 if op.bit(21) => {
                let index =
                    extend(self.get(op.register(RM)).ok_or(Stop::Unknown)?, op.bits(15, 13));
                (base.wrapping_add(index << (scale * op.bits(12, 12))), false)
            }
            _ if op.bit(21) => return Err(Stop::Unknown),
            0b01 => (base, true),
            form => (stepped, form == 0b11),
        };
        let transfer = Transfer { bytes: 1 << scale, is_load, is_vector, signed_to };
        self.transfer(transfer, op.register(RD), addr, memory)?;
        if writes_back {
            self.set_or_sp(op.register(RN), Some(stepped));
        }
        Ok(())
    }

    fn pair(&mut self, op: Instruction, memory: &mut Sandbox<'_>) -> Result<(), Stop> {
        let (code, is_vector) = (op.bits(31, 30), op.bit(26));
        let bytes: usize = match (is_vector, code) {
            (_, 0b11) => return Err(Stop::Fault),
            (true, _) => 4 << code,
            (false, _) => 4 << (code >> 1),
        };
        let transfer = Transfer {
            bytes,
            is_load: op.bit(22),
            is_vector,
            signed_to: (code == 0b01).then_some(64),
        };
        let base = self.base(op)?;
        let stepped = base.wrapping_add_signed(op.signed(21, 15) * bytes as i64);
        let addr = if op.bits(24, 23) == 0b01 { base } else { stepped };
        self.transfer(transfer, op.register(RD), addr, memory)?;
        self.transfer(transfer, op.register(RA), addr.wrapping_add(bytes as u64), memory)?;
        if op.bit(23) {
            self.set_or_sp(op.register(RN), Some(stepped));
        }
        Ok(())
    }

    /// ld1 to ld4 and their stores. Only number crunching uses them, so what they move becomes unknown.
    fn structures(&mut self, op: Instruction, memory: &mut Sandbox<'_>) -> Result<(), Stop> {
        if op.bit(22) {
            (0..4).for_each(|next| self.vectors[(op.register(RD) + next) % 32] = None);
        } else {
            memory.store(self.base(op)?, 8 << op.bits(30, 30), None)?;
        }
        if op.bit(23) {
            self.set_or_sp(op.register(RN), None);
        }
        Ok(())
    }

    /// Loads and stores that are ordered or exclusive, and compare-and-swap.
    fn ordered(&mut self, op: Instruction, memory: &mut Sandbox<'_>) -> Result<Flow, Stop> {
        let (addr, bytes, is_load) = (self.base(op)?, 1 << op.bits(31, 30), op.bit(22));
        let (data, status) = (op.register(RD), op.register(RM));
        let is_exclusive = match (op.bit(23), op.bit(21)) {
            (true, true) => return self.compare_and_swap(op, addr, memory),
            // These forms move a pair of registers.
            (false, true) => return Err(Stop::Unknown),
            (is_plain, false) => !is_plain,
        };
        if !is_exclusive || is_load {
            self.transfer(Transfer::general(bytes, is_load), data, addr, memory)?;
            self.exclusive = is_exclusive.then(Exclusive::default);
            return Ok(Flow::Next);
        }
        let Exclusive { written, has_tested } = self.exclusive.take().unwrap_or_default();
        let kind = match (has_tested, written >> data & 1 == 1) {
            (true, _) => AtomicKind::CompareAndSwap,
            (_, true) => AtomicKind::Arithmetic,
            _ => AtomicKind::Swap,
        };
        self.atomic = Some((kind, None));
        // Loading again gives the step both accesses, as one atomic instruction would have.
        memory.load(addr, bytes)?;
        self.transfer(Transfer::general(bytes, false), data, addr, memory)?;
        self.set(status, Some(0));
        Ok(Flow::Atomic)
    }

    fn compare_and_swap(
        &mut self,
        op: Instruction,
        addr: u64,
        memory: &mut Sandbox<'_>,
    ) -> Result<Flow, Stop> {
        let bytes = 1 << op.bits(31, 30);
        let narrowed = |field| self.get(op.register(field)).map(|it| it & ones(8 * bytes as u32));
        let (expected, offered) = (narrowed(RM), narrowed(RD));
        let old = memory.load(addr, bytes)?.map(|old| old as u64);
        match old.zip(expected) {
            Some((old, expected)) if old != expected => {}
            known => memory.store(addr, bytes, known.and(offered).map(u128::from))?,
        }
        self.set(op.register(RM), old);
        self.atomic = Some((AtomicKind::CompareAndSwap, offered));
        Ok(Flow::Atomic)
    }

    /// ldadd and its like, swp, and ldapr.
    fn atomic(&mut self, op: Instruction, memory: &mut Sandbox<'_>) -> Result<Flow, Stop> {
        let (addr, bytes, code) = (self.base(op)?, 1 << op.bits(31, 30), op.bits(15, 12));
        let old = memory.load(addr, bytes)?.map(|old| old as u64);
        let operand = self.get(op.register(RM));
        self.set(op.register(RD), old);
        let with = |change: fn(u64, u64) -> u64| old.zip(operand).map(|(a, b)| change(a, b));
        let (kind, new) = match code {
            0b1100 => return Ok(Flow::Next),
            0b1000 => (AtomicKind::Swap, operand),
            0b0000 => (AtomicKind::Arithmetic, with(u64::wrapping_add)),
            0b0001 => (AtomicKind::Arithmetic, with(|old, bits| old & !bits)),
            0b0010 => (AtomicKind::Arithmetic, with(|old, bits| old ^ bits)),
            0b0011 => (AtomicKind::Arithmetic, with(|old, bits| old | bits)),
            _ => (AtomicKind::Arithmetic, None),
        };
        memory.store(addr, bytes, new.map(|new| (new & ones(8 * bytes as u32)).into()))?;
        self.atomic = Some((kind, None));
        Ok(Flow::Atomic)
    }
}
