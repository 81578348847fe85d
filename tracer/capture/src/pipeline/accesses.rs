//! The memory that a sampled instruction has waited for, with no hardware counter. Only for x86-64.
//!
//! An interrupt is taken once the oldest instruction is done. So a sample is at the instruction after one
//! that has stalled, and the registers still say which address that one has reached.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use rustc_hash::FxHashMap;
use tracer_record::{MemoryAccess, Pid, Record, Registers};
use tracer_symbols::Symbolizer;

use crate::remote;

/// An instruction is looked at once it has had this many samples.
const MIN_SAMPLES: u8 = 4;
const MAX_INSTRUCTIONS: usize = 1 << 14;
const MAX_FUNCTION_BYTES: u64 = 64 << 10;
/// Where each register is among those of a sample, by its number. The stack pointer is not among them.
const PLACES: [usize; 16] = [10, 11, 12, 5, usize::MAX, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0];

#[derive(Default)]
pub struct Accesses(FxHashMap<(Pid, u64), Place>);

enum Place {
    Rare(u8),
    Frequent(Option<Box<Operand>>),
}

/// The operand in memory of the instruction before a place.
struct Operand {
    instruction: Instruction,
    index: u32,
    is_write: bool,
    is_regular: bool,
}

impl Accesses {
    pub fn at(
        &mut self,
        at: &Record<'_>,
        registers: Registers,
        general: &[u64],
        symbolizer: &mut Symbolizer,
    ) -> Option<MemoryAccess> {
        if self.0.len() >= MAX_INSTRUCTIONS {
            self.0.clear();
        }
        let place = self.0.entry((at.pid, registers.ip)).or_insert(Place::Rare(0));
        match place {
            Place::Rare(MIN_SAMPLES) => {
                *place = Place::Frequent(study(at, registers.ip, symbolizer).map(Box::new))
            }
            Place::Rare(samples) => *samples += 1,
            Place::Frequent(_) => {}
        }
        let Place::Frequent(Some(operand)) = place else { return None };
        let value = |register: Register, _, _| match register {
            Register::DS | Register::SS | Register::ES | Register::CS => Some(0),
            _ => general
                .get(*PLACES.get(register.full_register().number()).filter(|_| register.is_gpr())?)
                .copied(),
        };
        let Operand { instruction, index, is_write, is_regular } = **operand;
        let addr = instruction.virtual_address(index, 0, value)?;
        let is_plausible = (1 << 16..tracer_syscall::abi::HOST.user_address_end).contains(&addr);
        is_plausible.then_some(MemoryAccess {
            addr,
            width: instruction.memory_size().size() as u8,
            is_write,
            is_regular,
        })
    }
}

fn study(at: &Record<'_>, ip: u64, symbolizer: &mut Symbolizer) -> Option<Operand> {
    let (file, bias) = symbolizer.program_at(at, ip)?;
    let extent = file.binary.symbols.function_extent(ip.wrapping_sub(bias))?;
    let start = extent.start.wrapping_add(bias);
    let code =
        remote::read(at.pid, start, (extent.end - extent.start).min(MAX_FUNCTION_BYTES) as usize);
    operand_before(&code, start, ip)
}

fn operand_before(code: &[u8], start: u64, ip: u64) -> Option<Operand> {
    let function: Vec<_> =
        Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().collect();
    let instruction =
        *function.iter().find(|it| it.next_ip() == ip && it.flow_control() == FlowControl::Next)?;
    let index =
        (0..instruction.op_count()).find(|&index| instruction.op_kind(index) == OpKind::Memory)?;
    let mut factory = InstructionInfoFactory::new();
    let access = factory.info(&instruction).op_access(index);
    if matches!(access, OpAccess::None | OpAccess::NoMemAccess) {
        return None;
    }
    let backward = function
        .iter()
        .filter(|it| it.ip() >= ip && (start..ip).contains(&it.near_branch_target()));
    let innermost =
        backward.map(|it| it.near_branch_target()..it.next_ip()).min_by_key(|it| it.end - it.start);
    let parts =
        [instruction.memory_base(), instruction.memory_index()].map(Register::full_register);
    let mut upsets_address = |it: &Instruction| {
        let is_step = match it.mnemonic() {
            Mnemonic::Inc | Mnemonic::Dec | Mnemonic::Add | Mnemonic::Sub => {
                it.op1_kind() != OpKind::Memory
            }
            Mnemonic::Lea => it.memory_base() == it.op0_register(),
            _ => false,
        };
        let mut used = factory.info(it).used_registers().iter();
        !is_step
            && used.any(|used| {
                writes(used.access()) && parts.contains(&used.register().full_register())
            })
    };
    let is_regular = instruction.is_ip_rel_memory_operand()
        || innermost.is_some_and(|body| {
            !function.iter().filter(|it| body.contains(&it.ip())).any(&mut upsets_address)
        });
    Some(Operand { instruction, index, is_write: writes(access), is_regular })
}

fn writes(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Read | OpAccess::CondRead)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_is_regular_only_if_its_loop_steps_its_address() {
        // `add rax, [rdi + rcx * 8]`, then `inc rcx` or `xor rcx, rax`, and a jump back.
        for (step, is_regular) in [([0x48, 0xff, 0xc1], true), ([0x48, 0x31, 0xc1], false)] {
            let code = [&[0x48, 0x03, 0x04, 0xcf][..], &step, &[0x75, 0xf7]].concat();
            let operand = operand_before(&code, 0x1000, 0x1004).unwrap();
            assert_eq!((operand.is_regular, operand.is_write), (is_regular, false));
            assert!(operand_before(&code, 0x1000, 0x1007).is_none());
        }
    }
}
