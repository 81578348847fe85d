//! The instructions by which a function returns, for kernels on which a return probe is not safe.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};
use tracer_emulator::Executable;

/// How many functions that only pass control on are followed.
const MAX_THUNKS: usize = 4;

/// Each `ret` of the function, and each jump by which it hands its caller to another function.
pub fn exits_of(executable: &Executable, function: u64) -> Vec<u64> {
    let code_of = |function| {
        let extent = executable.symbols.function_extent(function)?;
        executable.code_at(function)?.get(..(extent.end - function) as usize)
    };
    exits(function, code_of)
}

fn exits<'a>(mut function: u64, code_of: impl Fn(u64) -> Option<&'a [u8]>) -> Vec<u64> {
    for _ in 0..MAX_THUNKS {
        let Some(code) = code_of(function) else { break };
        let extent = function..function + code.len() as u64;
        let instructions: Vec<_> =
            Decoder::with_ip(64, code, function, DecoderOptions::NONE).into_iter().collect();
        let leaves = |jump: &Instruction| !extent.contains(&jump.near_branch_target());
        let first_branch = instructions.iter().find(|it| it.flow_control() != FlowControl::Next);
        match first_branch {
            Some(jump)
                if jump.flow_control() == FlowControl::UnconditionalBranch && leaves(jump) =>
            {
                function = jump.near_branch_target();
                continue;
            }
            _ => {}
        }
        let previous = std::iter::once(None).chain(instructions.iter().map(Some));
        let is_exit =
            |&(it, previous): &(&Instruction, Option<&Instruction>)| match it.flow_control() {
                FlowControl::Return => true,
                FlowControl::UnconditionalBranch => leaves(it),
                // A jump through a table of cases stays in the function, and so keeps its frame.
                FlowControl::IndirectBranch => previous.is_some_and(takes_down_frame),
                _ => false,
            };
        return instructions.iter().zip(previous).filter(is_exit).map(|(it, _)| it.ip()).collect();
    }
    Vec::new()
}

fn takes_down_frame(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Pop
        || (instruction.mnemonic() == Mnemonic::Add && instruction.op0_register() == Register::RSP)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thunk_is_followed_and_a_jump_through_a_table_is_no_exit() {
        let thunk: &[u8] = &[0xe9, 0xfb, 0x00, 0x00, 0x00];
        // push rbx; jmp rax; pop rbx; ret; pop rbx; jmp rax; pop rbx; jmp out
        let body: &[u8] = &[0x53, 0xff, 0xe0, 0x5b, 0xc3, 0x5b, 0xff, 0xe0, 0x5b, 0xeb, 0x70];
        let code_of = |at| [(0x1000, thunk), (0x1100, body)].into_iter().find(|it| it.0 == at);
        assert_eq!(exits(0x1000, |at| code_of(at).map(|it| it.1)), [0x1104, 0x1106, 0x1109]);
    }
}
