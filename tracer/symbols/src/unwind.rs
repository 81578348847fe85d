//! Walks a copy of a stack from its innermost frame outwards.
//!
//! Each step follows the binary's [call frame information](super::cfi). What happens where there is
//! none depends on the [`Effort`]. If the walk has to stop, the stack is marked as cut.

use std::rc::Rc;

use tracer_record::{CodeAddress, Registers, StackCopy, Tid};

use super::cfi::{Step, is_further_out};
use super::code_map::Code;
use super::scan;
use crate::arch::{SYSCALL_BYTES, interrupted_by_signal, plain_address, return_from_leaf};

const MAX_FRAMES: usize = 256;
/// Where threads begin, in runtimes whose code has no rule to say so.
const THREAD_ENTRY_FUNCTIONS: [&str; 7] = [
    "_start",
    "__clone",
    "start",
    "libc_start_main_stage2",
    "runtime.goexit.abi0",
    "runtime.mstart.abi0",
    "runtime.mcall",
];
/// The code at an entry point has no caller, and in the dynamic linker no name either. It is at most this long.
const ENTRY_BYTES: u64 = 56;
/// How many signal handlers may be nested on one thread and still be seen through.
const MAX_NESTED_HANDLERS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// The walk stops where there is no rule, unless that is at a call in Rust code. A guess could
    /// silently skip the one frame that tells what a thread is waiting for.
    Sure,
    /// The walk goes on by the frame pointer or by a [scan]. In a profile, a rare slip costs less than
    /// many cut stacks.
    Best,
}

#[derive(Clone, Default)]
pub struct Unwound {
    /// The address of each frame, innermost first.
    pub addresses: Vec<CodeAddress>,
    /// The mapping that each address lies in.
    pub mappings: Vec<Option<Rc<Code>>>,
    pub is_cut: bool,
    /// The registers at which the walk began.
    ip: u64,
    sp: u64,
}

impl Unwound {
    pub fn push(&mut self, address: CodeAddress, code: Option<&Rc<Code>>) {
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
    /// The remembered stack at these registers. To make an interrupted call again, the kernel moves the
    /// instruction pointer back over it, so that position matches too.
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

/// Unwinds `copy` into `out`. `locate` says what is mapped at an instruction of the thread `tid`.
pub fn unwind<'a>(
    copy: &StackCopy<'_>,
    tid: Tid,
    effort: Effort,
    mut locate: impl FnMut(u64) -> Option<(&'a Rc<Code>, CodeAddress)>,
    interrupted: Option<&Interrupted>,
    out: &mut Unwound,
) {
    out.addresses.clear();
    out.mappings.clear();
    out.is_cut = true;
    out.ip = copy.registers.ip;
    out.sp = copy.registers.sp;
    let read = |addr: u64| {
        let offset = usize::try_from(addr.checked_sub(copy.registers.sp)?).ok()?;
        copy.bytes.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
    };
    let mut registers = copy.registers;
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
            if effort == Effort::Best && !is_guess {
                match follow_frame_pointer(registers, &read) {
                    Some(caller) if caller.ip != 0 => registers = caller,
                    _ => return,
                }
                is_leaf = false;
                continue;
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
        let by_other_means = match (&rule, effort) {
            (None, Effort::Best) => {
                step_without_rule(registers, (code, address.offset), tid, &mut locate, &read)
            }
            // At a call any frame pointer is set up, and a scan knows the function that it seeks.
            (None, Effort::Sure) if !is_leaf && binary.landmarks.is_some() => {
                step_without_rule(registers, (code, address.offset), tid, &mut locate, &read)
            }
            _ => None,
        };
        is_guess = rule.is_none() && by_other_means.is_none();
        let step = match (rule, by_other_means) {
            (Some(rule), _) => binary.cfi.step(&rule, registers, &read),
            (None, Some(step)) => step,
            // A leaf with no rule, such as clone3, may have pushed nothing. The next turn checks that.
            (None, None) if is_leaf => {
                return_from_leaf(registers, &read).map_or(Step::Stuck, Step::Caller)
            }
            (None, None) => Step::Stuck,
        };
        match step {
            Step::Caller(caller) if caller.ip != 0 && is_further_out(caller, registers) => {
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

/// The caller of a function that keeps a frame pointer, as Go's and most compiled-at-run-time ones do.
fn follow_frame_pointer(frame: Registers, read: &impl Fn(u64) -> Option<u64>) -> Option<Registers> {
    if frame.fp < frame.sp || !frame.fp.is_multiple_of(8) {
        return None;
    }
    let ip = plain_address(read(frame.fp.checked_add(8)?)?);
    Some(Registers { ip, sp: frame.fp.checked_add(16)?, fp: read(frame.fp)?, link: 0 })
}

fn step_without_rule<'a>(
    registers: Registers,
    (code, address): (&Code, u64),
    tid: Tid,
    locate: &mut impl FnMut(u64) -> Option<(&'a Rc<Code>, CodeAddress)>,
    read: &impl Fn(u64) -> Option<u64>,
) -> Option<Step> {
    let (_, binary) = code.with_binary()?;
    let is_at_entry = binary.entry != 0 && address.wrapping_sub(binary.entry) < ENTRY_BYTES;
    if binary
        .function(address)
        .map_or(is_at_entry, |name| THREAD_ENTRY_FUNCTIONS.contains(&name.as_str()))
    {
        return Some(Step::Outermost);
    }
    if binary.keeps_frame_pointers {
        let function = binary.function_extent(address);
        if function.as_ref().is_some_and(|function| function.start == address) {
            return return_from_leaf(registers, read).map(Step::Caller);
        }
        // A function that has called none has its return address nowhere but in the link register.
        let is_elsewhere = |link: u64| {
            let returns_to = address.wrapping_add(link.wrapping_sub(registers.ip));
            function.as_ref().is_none_or(|function| !function.contains(&returns_to))
        };
        if registers.link != 0 && is_elsewhere(plain_address(registers.link)) {
            return return_from_leaf(registers, read).map(Step::Caller);
        }
        return Some(follow_frame_pointer(registers, read).map_or(Step::Stuck, Step::Caller));
    }
    let mut code_at = |pc| {
        let (code, address) = locate(pc)?;
        let (_, binary) = code.with_binary()?;
        binary.load_text(tid, code.file());
        Some((binary, address.offset))
    };
    binary.load_text(tid, code.file());
    // A stripped libc names only what it exports, and a thread sleeps in one of its own functions.
    let function = binary.symbols.function_or_gap(address)?;
    scan::caller(registers, binary, &function, &mut code_at, read).map(Step::Caller)
}
