//! Unwinds a blocked thread as a panic would: with every register that a function may rely on.

use tracer_record::code_names::{file_name, is_system_library};
use tracer_record::{CodeAddress, Registers};

use super::cfi::{Step, is_further_out};
use super::code_map::Code;
use crate::arch::Saved;

const MAX_FRAMES: usize = 256;

/// A function at the call that it is in. Addresses are the process's own.
#[derive(Clone, Copy)]
pub struct LiveFrame {
    /// The address of the call's last byte, or in the innermost frame that of the instruction itself.
    pub pc: u64,
    /// The instruction that it will run next.
    pub resumes_at: u64,
    pub function: u64,
    /// Its table of landing pads, if it has one.
    pub exception_table: Option<u64>,
    /// The stack pointer and the registers with which it will go on.
    pub sp: u64,
    pub saved: Saved,
    /// A landing pad would begin with this much taken off the stack.
    pub pushed_argument_bytes: u64,
    /// Rust's std does not count as a system library, wherever it is installed, since its frames hold
    /// lock guards.
    pub is_in_system_library: bool,
}

fn is_system_library_but_std(module: &str) -> bool {
    is_system_library(module) && !file_name(module).starts_with("libstd-")
}

/// Unwinds `stack` from its innermost frame, as far as there are rules to follow. Nothing is guessed.
pub fn live_frames<'a>(
    mut registers: Registers,
    mut saved: Saved,
    stack: &[u8],
    mut locate: impl FnMut(u64) -> Option<(&'a Code, CodeAddress)>,
) -> Vec<LiveFrame> {
    let bottom = registers.sp;
    let read = |addr: u64| {
        let offset = usize::try_from(addr.checked_sub(bottom)?).ok()?;
        stack.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
    };
    let (mut frames, mut pc) = (Vec::new(), registers.ip);
    while frames.len() < MAX_FRAMES
        && let Some((code, address)) = locate(pc)
        && let Some((_, binary)) = code.with_binary()
        && let Some(rule) = binary.cfi.rule(address.offset)
        // A signal may come between a lock's release and the end of its guard's scope.
        && !rule.is_signal_trampoline
    {
        let bias = pc.wrapping_sub(address.offset);
        frames.push(LiveFrame {
            pc,
            resumes_at: registers.ip,
            function: rule.function.wrapping_add(bias),
            exception_table: rule.exception_table.map(|table| table.wrapping_add(bias)),
            sp: registers.sp,
            pushed_argument_bytes: rule.pushed_argument_bytes,
            saved,
            is_in_system_library: is_system_library_but_std(&String::from_utf8_lossy(&binary.path)),
        });
        let Step::Caller(caller) = binary.cfi.step(&rule, registers, &read) else { break };
        if !is_further_out(caller, registers) {
            break;
        }
        saved = binary.cfi.restore_saved(&rule, registers, saved, &read);
        registers = caller;
        pc = caller.ip.wrapping_sub(1);
    }
    frames
}
