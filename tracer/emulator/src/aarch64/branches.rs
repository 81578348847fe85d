//! Branches, and the few system instructions of user code.

use super::{Cpu, Flow, Instruction, LINK, RD, RN, Stop, ones};

impl Cpu {
    pub(super) fn branch_or_system(&mut self, op: Instruction, at: u64) -> Result<Flow, Stop> {
        let relative = |high, low| at.wrapping_add_signed(4 * op.signed(high, low));
        let tested = self.get(op.register(RD));
        let (is_taken, target) = match () {
            () if op.bits(30, 26) == 0b00101 => return Ok(self.go(relative(25, 0), op.bit(31))),
            () if op.bits(31, 25) == 0b110_1011 => return self.branch_to_register(op),
            () if op.bits(31, 22) == 0b11_0101_0100 => return Ok(self.system(op)),
            () if op.bits(31, 24) == 0b0101_0100 => (self.holds(op.bits(3, 0)), relative(23, 5)),
            // cbz and cbnz
            () if op.bits(30, 25) == 0b01_1010 => {
                (tested.map(|it| (it & ones(op.width()) != 0) == op.bit(24)), relative(23, 5))
            }
            // tbz and tbnz
            () if op.bits(30, 25) == 0b01_1011 => {
                let bit = op.bits(31, 31) << 5 | op.bits(23, 19);
                (tested.map(|it| (it >> bit & 1 != 0) == op.bit(24)), relative(18, 5))
            }
            // A system call.
            () if op.is(0xffe0_001f, 0xd400_0001) => return Err(Stop::Unknown),
            () => return Err(Stop::Fault),
        };
        if let Some(exclusive) = &mut self.exclusive {
            exclusive.has_tested = true;
        }
        if is_taken.ok_or(Stop::Unknown)? {
            self.ip = target;
        }
        Ok(Flow::Next)
    }

    fn go(&mut self, target: u64, is_call: bool) -> Flow {
        let returns_to = std::mem::replace(&mut self.ip, target);
        if !is_call {
            return Flow::Jump;
        }
        self.general[LINK] = Some(returns_to);
        Flow::Call { returns_to }
    }

    /// No address is signed here, so the forms that check a signature are like the others.
    fn branch_to_register(&mut self, op: Instruction) -> Result<Flow, Stop> {
        let is_signed_return = op.bits(23, 21) == 0b010 && op.bit(11);
        let target = self.get(if is_signed_return { LINK } else { op.register(RN) });
        let target = target.ok_or(Stop::Unknown)?;
        match op.bits(23, 21) {
            0b000 => Ok(self.go(target, false)),
            0b001 => Ok(self.go(target, true)),
            0b010 => {
                self.ip = target;
                Ok(Flow::Return)
            }
            _ => Err(Stop::Fault),
        }
    }

    /// Hints and barriers do nothing.
    fn system(&mut self, op: Instruction) -> Flow {
        const READS_THREAD_POINTER: u32 = 0xd53b_d040;
        if op.bit(21) {
            let is_known = op.is(!0x1f, READS_THREAD_POINTER);
            self.set(op.register(RD), self.thread_pointer.filter(|_| is_known));
        }
        Flow::Next
    }

    pub(super) fn holds(&self, condition: u32) -> Option<bool> {
        if condition >> 1 == 0b111 {
            return Some(true);
        }
        let flags = self.flags?;
        let [negative, zero, carry, overflow] = [3, 2, 1, 0].map(|bit| flags >> bit & 1 == 1);
        let even = match condition >> 1 {
            0b000 => zero,
            0b001 => carry,
            0b010 => negative,
            0b011 => overflow,
            0b100 => carry && !zero,
            0b101 => negative == overflow,
            _ => negative == overflow && !zero,
        };
        Some(even != (condition & 1 == 1))
    }
}
