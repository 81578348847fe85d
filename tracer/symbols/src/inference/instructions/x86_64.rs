//! The effects of x86-64 instructions.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use super::{Effect, Instruction, Target};

/// `push rbp` and `mov rbp, rsp`.
pub const FRAME_PROLOGUE: &[u8] = &[0x55, 0x48, 0x89, 0xe5];
const CALL: u8 = 0xe8;
const ARGUMENTS: [Register; 4] = [Register::RDI, Register::RSI, Register::RDX, Register::RCX];
/// A program that is not position-independent has its addresses as plain numbers, from this one up.
const LOWEST_ADDRESS: u32 = 0x1_0000;

#[derive(Clone, Copy, Default)]
enum Value {
    #[default]
    Unknown,
    Constant(u32),
    LoadedFrom(u64),
}

pub fn decode(code: &[u8], start: u64) -> Vec<Instruction> {
    let mut decoder = Decoder::with_ip(64, code, start, DecoderOptions::NONE);
    let (mut registers, mut op) = ([Value::Unknown; 16], iced_x86::Instruction::new());
    let mut instructions = Vec::new();
    while decoder.can_decode() {
        decoder.decode_out(&mut op);
        if let Some(effect) = effect(&op, &mut registers) {
            instructions.push(Instruction { bytes: op.ip()..op.next_ip(), effect });
        }
        if op.flow_control() == FlowControl::IndirectBranch && op.is_ip_rel_memory_operand() {
            instructions
                .push(Instruction { bytes: op.next_ip()..op.next_ip(), effect: Effect::End });
        }
    }
    instructions
}

fn effect(op: &iced_x86::Instruction, registers: &mut [Value; 16]) -> Option<Effect> {
    let in_memory = op.is_ip_rel_memory_operand().then(|| op.ip_rel_memory_address());
    let first = (op.op0_kind() == OpKind::Register && op.op0_register().is_gpr())
        .then(|| op.op0_register().full_register().number());
    match op.flow_control() {
        FlowControl::Next => {}
        FlowControl::IndirectBranch if in_memory.is_none() => return Some(Effect::End),
        // A jump through a slot is a tail call.
        FlowControl::Call | FlowControl::IndirectCall | FlowControl::IndirectBranch => {
            let target = match (in_memory, first.map(|register| registers[register])) {
                _ if op.op0_kind() == OpKind::NearBranch64 => Target::Direct(op.near_branch64()),
                (Some(slot), _) | (_, Some(Value::LoadedFrom(slot))) => Target::Slot(slot),
                _ => Target::Unknown,
            };
            let constant = |it: Register| match std::mem::take(&mut registers[it.number()]) {
                Value::Constant(number) => Some(number),
                _ => None,
            };
            return Some(Effect::Call { target, constants: ARGUMENTS.map(constant) });
        }
        FlowControl::ConditionalBranch => return Some(Effect::Branch(op.near_branch64())),
        FlowControl::UnconditionalBranch => return Some(Effect::Jump(op.near_branch64())),
        FlowControl::Return => return Some(Effect::End),
        _ => return Some(Effect::Trap),
    }
    let is_immediate = matches!(op.op1_kind(), OpKind::Immediate32 | OpKind::Immediate32to64);
    let (value, effect) = match (op.mnemonic(), in_memory) {
        (Mnemonic::Pause, _) => return Some(Effect::SpinHint),
        (Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push, _) => return None,
        (mnemonic, _)
            if op.has_lock_prefix() || (mnemonic == Mnemonic::Xchg && first.is_none()) =>
        {
            return Some(Effect::Atomic { width: op.memory_size().size() as u8 });
        }
        (Mnemonic::Lea, Some(address)) => (Value::Unknown, Some(Effect::Address(address))),
        (Mnemonic::Mov, Some(slot)) => (Value::LoadedFrom(slot), None),
        (Mnemonic::Mov, _) if is_immediate => {
            let number = op.immediate32();
            let may_be_address = (LOWEST_ADDRESS..1 << 31).contains(&number);
            (Value::Constant(number), may_be_address.then_some(Effect::Address(number.into())))
        }
        _ => (Value::Unknown, None),
    };
    if let Some(register) = first {
        registers[register] = value;
    }
    effect
}

/// Any byte may look like a call. So a target counts only where the code before it has ended, and so
/// does a prologue.
pub fn function_starts(code: &[u8], start: u64, pointers: &[u64]) -> Vec<u64> {
    let follows_an_end = |offset: &usize| {
        matches!(
            code.get(..*offset).filter(|_| *offset < code.len()),
            // These are `int3`, `ret`, `ud2`, a far jump or a call that never returns, and a near jump.
            Some(
                [] | [.., 0xcc | 0xc3]
                    | [.., 0x0f, 0x0b]
                    | [.., 0xe9 | CALL, _, _, _, _]
                    | [.., 0xeb, _]
            )
        )
    };
    let called = memchr::memchr_iter(CALL, code).filter_map(|at| {
        let step = i32::from_le_bytes(*code[at + 1..].first_chunk()?);
        (at + 5).checked_add_signed(step as isize)
    });
    let pointed_at = pointers.iter().map(|address| address.wrapping_sub(start) as usize);
    let address = |offset: usize| start.wrapping_add(offset as u64);
    // A function that needs no frame at first has its prologue further in, where it is not aligned.
    let prologues = memchr::memmem::find_iter(code, FRAME_PROLOGUE);
    let prologues = prologues.filter(|&offset| address(offset).is_multiple_of(16));
    called.chain(pointed_at).filter(follows_an_end).chain(prologues).map(address).collect()
}

/// Decoding a whole binary would be slow, so this goes by the byte before each displacement.
pub fn references(code: &[u8], start: u64, mut visit: impl FnMut(u64, u64)) {
    const JUMP: u8 = 0xe9;
    for (offset, &[before, a, b, c, d]) in code.array_windows().enumerate() {
        // The second test is for a ModRM byte that stands for `[rip + displacement]`.
        if matches!(before, CALL | JUMP) || before & 0xc7 == 0x05 {
            let (at, step) = (start.wrapping_add(offset as u64), i32::from_le_bytes([a, b, c, d]));
            visit(at, at.wrapping_add(5).wrapping_add_signed(step.into()));
        }
    }
}
