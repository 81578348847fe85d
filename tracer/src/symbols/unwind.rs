//! Walks a copy of a stack from its innermost frame outwards.
//!
//! Each step follows the binary's [call frame information](super::cfi). Where there is none the walk
//! stops, and the stack is marked as cut: following the frame pointer instead could silently skip
//! the one frame that tells what a thread is waiting for.

use std::rc::Rc;

use super::cfi::Step;
use super::code_map::Code;
use crate::record::{CodeAddress, StackCopy};
use crate::x86_64::unwind::{Registers, SYSCALL_BYTES, interrupted_by_signal, return_from_leaf};

const MAX_FRAMES: usize = 128;
/// How many signal handlers may be nested on one thread and still be seen through.
const MAX_NESTED_HANDLERS: usize = 4;

#[derive(Clone, Default)]
pub struct Unwound {
    /// Innermost first.
    pub addresses: Vec<CodeAddress>,
    /// What each of them lies in.
    pub mappings: Vec<Option<Rc<Code>>>,
    pub is_cut: bool,
    /// Where it began.
    ip: u64,
    sp: u64,
}

impl Unwound {
    fn push(&mut self, address: CodeAddress, code: Option<&Rc<Code>>) {
        self.addresses.push(address);
        self.mappings.push(code.cloned());
    }

    fn continue_with(&mut self, outer: &Self) {
        let count = outer.addresses.len().min(MAX_FRAMES - self.addresses.len());
        self.addresses.extend_from_slice(&outer.addresses[..count]);
        self.mappings.extend_from_slice(&outer.mappings[..count]);
        self.is_cut = outer.is_cut || count < outer.addresses.len();
    }
}

/// The stacks at which a thread's latest signals arrived.
///
/// A handler may run on a stack of its own, and then a copy of that has none of the interrupted
/// frames. But they cannot change while the handler runs, so those from the signal's arrival will do.
#[derive(Default)]
pub struct Interrupted(Vec<Unwound>);

impl Interrupted {
    /// To make an interrupted call again, the kernel moves the instruction pointer back over it.
    fn at(&self, Registers { ip, sp, .. }: Registers) -> Option<&Unwound> {
        let is_it = |stack: &&Unwound| {
            stack.sp == sp && [0, SYSCALL_BYTES].contains(&stack.ip.wrapping_sub(ip))
        };
        self.0.iter().find(is_it)
    }

    pub fn remember(&mut self, stack: &Unwound) {
        self.0.retain(|earlier| earlier.sp != stack.sp);
        if self.0.len() == MAX_NESTED_HANDLERS {
            self.0.remove(0);
        }
        self.0.push(stack.clone());
    }
}

/// `locate` says what is mapped at an instruction.
pub fn unwind<'a>(
    copy: &StackCopy<'_>,
    mut locate: impl FnMut(u64) -> Option<(&'a Rc<Code>, CodeAddress)>,
    interrupted: Option<&Interrupted>,
    out: &mut Unwound,
) {
    out.addresses.clear();
    out.mappings.clear();
    out.is_cut = true;
    out.ip = copy.ip;
    out.sp = copy.sp;
    let read = |addr: u64| {
        let offset = usize::try_from(addr.checked_sub(copy.sp)?).ok()?;
        copy.bytes.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
    };
    let mut registers = Registers { ip: copy.ip, sp: copy.sp, fp: copy.fp };
    // The innermost frame, and one that a signal has interrupted, are at an instruction of their own.
    // Any other is at a return address, which may lie past the end of its function.
    let mut is_leaf = true;
    let mut is_guess = false;
    while out.addresses.len() < MAX_FRAMES {
        let pc = if is_leaf { registers.ip } else { registers.ip - 1 };
        let Some((code, address)) = locate(pc) else {
            if !is_guess {
                out.push(CodeAddress { module: 0, offset: pc }, None);
            }
            // A call through a wild pointer has left its return address, and nothing else.
            match return_from_leaf(registers, &read).filter(|_| is_leaf) {
                Some(caller) if caller.ip != 0 => registers = caller,
                _ => return,
            }
            is_leaf = false;
            is_guess = true;
            continue;
        };
        let Some((_, binary)) = code.with_binary() else { return };
        let rule = binary.cfi.rule(address.offset);
        let may_be_signal_frame = rule.as_ref().is_none_or(|rule| rule.is_signal_trampoline);
        let signalled =
            may_be_signal_frame.then(|| interrupted_by_signal(registers.sp, &read)).flatten();
        if is_guess && rule.is_none() && signalled.is_none() {
            return;
        }
        out.push(address, Some(code));

        if let Some(signalled) = signalled {
            if let Some(outer) = interrupted.and_then(|interrupted| interrupted.at(signalled)) {
                return out.continue_with(outer);
            }
            registers = signalled;
            is_leaf = true;
            is_guess = false;
            continue;
        }
        is_guess = rule.is_none();
        let step = match rule {
            Some(rule) => binary.cfi.step(&rule, registers, &read),
            // A leaf with no rule, such as clone3, may have pushed nothing. The next turn checks that.
            None if is_leaf => return_from_leaf(registers, &read).map_or(Step::Stuck, Step::Caller),
            None => Step::Stuck,
        };
        match step {
            Step::Caller(caller) if caller.ip != 0 && caller.sp > registers.sp => {
                registers = caller
            }
            Step::Caller(Registers { ip: 0, .. }) | Step::Outermost if !is_guess => {
                out.is_cut = false;
                return;
            }
            _ => return,
        }
        is_leaf = false;
    }
}
