//! Moves and branches, and the choice of who carries out the rest.

use iced_x86::{
    ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

use super::flags::Flags;
use super::operands::{Operands, signed};
use super::registers::{RAX, RBP, RDX, RSP};
use super::{Cpu, Flow};
use crate::memory::Sandbox;
use crate::run::Stop;

impl Cpu {
    #[inline]
    pub fn execute(
        &mut self,
        instruction: &Instruction,
        memory: &mut Sandbox<'_>,
    ) -> Result<Flow, Stop> {
        self.ip = instruction.next_ip();
        let mut operands = Operands { cpu: self, memory, instruction };
        if instruction.flow_control() != FlowControl::Next {
            return operands.branch();
        }
        if !operands.transfer()? && !operands.calculate()? && !operands.vector()? {
            operands.forget_what_it_writes()?;
        }
        let is_exchange =
            instruction.mnemonic() == Mnemonic::Xchg && instruction.op0_kind() == OpKind::Memory;
        Ok(if instruction.has_lock_prefix() || is_exchange { Flow::Atomic } else { Flow::Next })
    }
}

impl Operands<'_, '_> {
    fn branch(&mut self) -> Result<Flow, Stop> {
        let instruction = self.instruction;
        match instruction.mnemonic() {
            Mnemonic::Call => {
                let (target, returns_to) = (self.read(0)?, self.cpu.ip);
                self.cpu.push(Some(returns_to), self.memory)?;
                self.cpu.ip = target.ok_or(Stop::Unknown)?;
                Ok(Flow::Call { returns_to })
            }
            Mnemonic::Jmp => {
                self.cpu.ip = self.read(0)?.ok_or(Stop::Unknown)?;
                Ok(Flow::Jump)
            }
            Mnemonic::Ret => {
                self.cpu.ip = self.cpu.pop(self.memory)?.ok_or(Stop::Unknown)?;
                Ok(Flow::Return)
            }
            _ if instruction.is_jcc_short_or_near() => {
                if !self.condition().ok_or(Stop::Unknown)? {
                    return Ok(Flow::Next);
                }
                // A tail call may be conditional too.
                self.cpu.ip = instruction.near_branch64();
                Ok(Flow::Jump)
            }
            _ => Err(Stop::Fault),
        }
    }

    fn condition(&self) -> Option<bool> {
        self.cpu.flags.holds(self.instruction.condition_code())
    }

    /// Returns false for an instruction of another kind, as its siblings do.
    #[inline]
    fn transfer(&mut self) -> Result<bool, Stop> {
        use Mnemonic::*;
        let value = match self.instruction.mnemonic() {
            Nop | Endbr64 | Pause | Mfence | Lfence | Sfence | Vzeroupper => return Ok(true),
            Mov if self.copy_register() => return Ok(true),
            Mov | Movzx => self.read(1)?,
            Movsx | Movsxd => self.read(1)?.map(|value| signed(value, self.bits(1)) as u64),
            Lea => self.address(1),
            Pop => self.cpu.pop(self.memory)?,
            Push => {
                let value = self.read(0)?;
                return self.cpu.push(value, self.memory).map(|()| true);
            }
            Pushfq => return self.cpu.push(None, self.memory).map(|()| true),
            Leave => {
                self.cpu.set_register(RSP, self.cpu.register(RBP));
                let saved = self.cpu.pop(self.memory)?;
                self.cpu.set_register(RBP, saved);
                return Ok(true);
            }
            Xchg => {
                let (first, second) = (self.read(0)?, self.read(1)?);
                self.write(0, second)?;
                return self.write(1, first).map(|()| true);
            }
            Cdqe | Cdq | Cqo => {
                self.extend_accumulator();
                return Ok(true);
            }
            _ if self.instruction.condition_code() == ConditionCode::None => return Ok(false),
            _ if self.instruction.op_count() == 1 => self.condition().map(u64::from),
            _ if self.instruction.op_count() == 2 && self.instruction.op0_register().is_gpr() => {
                match self.condition() {
                    Some(is_met) => self.read(is_met.into())?,
                    None => None,
                }
            }
            _ => return Ok(false),
        };
        self.write(0, value).map(|()| true)
    }

    /// Compilers move a whole register to move its low byte, so what is known of it must go along.
    #[inline]
    fn copy_register(&mut self) -> bool {
        let (to, from) = (self.instruction.op0_register(), self.instruction.op1_register());
        if !(from.is_gpr64() && to.is_gpr64() || from.is_gpr32() && to.is_gpr32()) {
            return false;
        }
        let mut copy = self.cpu.general[from.number()];
        if to.is_gpr32() {
            copy.bits &= u64::from(u32::MAX);
            copy.known |= !u64::from(u32::MAX);
        }
        self.cpu.general[to.number()] = copy;
        true
    }

    fn extend_accumulator(&mut self) {
        let low = self.cpu.get(Register::EAX).map(|value| signed(value, 32));
        let whole = self.cpu.register(RAX).map(|value| value as i64);
        match self.instruction.mnemonic() {
            Mnemonic::Cdqe => self.cpu.set_register(RAX, low.map(|value| value as u64)),
            Mnemonic::Cdq => self.cpu.set(Register::EDX, low.map(|value| (value >> 63) as u64)),
            _ => self.cpu.set_register(RDX, whole.map(|value| (value >> 63) as u64)),
        }
    }

    #[cold]
    fn forget_what_it_writes(&mut self) -> Result<(), Stop> {
        let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead);
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(self.instruction);
        for used in info.used_memory().iter().filter(|used| writes(used.access())) {
            let addr = used.virtual_address(0, |register, _, _| self.cpu.address_part(register));
            // A repeated instruction writes a stretch whose length is not given here.
            match (addr, used.memory_size().size()) {
                (Some(addr), len @ 1..) => self.memory.store_bytes(addr, &vec![None; len])?,
                _ => return Err(Stop::Unknown),
            }
        }
        for used in info.used_registers().iter().filter(|used| writes(used.access())) {
            let register = used.register();
            self.cpu.set(register, None);
            if register.is_vector_register()
                && let Some(vector) = self.cpu.vectors.get_mut(register.number())
            {
                *vector = None;
            }
        }
        if self.instruction.rflags_modified() != 0 {
            self.cpu.flags = Flags::default();
        }
        Ok(())
    }
}
