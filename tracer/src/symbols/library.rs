//! The binaries that have been opened, and unwinding through their `.eh_frame`.
//!
//! Each binary has a slot in one made-up address space. So all processes share one unwinder and its
//! cache, and a backtrace is the same wherever its libraries were loaded.

use std::rc::Rc;

use framehop::{FrameAddress, Unwinder as _};
use rustc_hash::FxHashMap;

use super::binary::{Binary, Section};
use super::modules::Module;
use crate::record::{Frame, Pid, StackSample};
use crate::x86_64::unwind::{UnwindCache, UnwindRegisters, Unwinder};

const SLOT_BYTES: u64 = 1 << 36;
/// Each stays mapped for as long as the trace lasts. Later ones go without symbols.
const MAX_BINARIES: usize = 1024;
const MAX_FRAMES: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Address {
    /// An instruction, in the binary's own terms. For a caller, the last byte of its call.
    In { slot: u32, address: u64 },
    /// Generated code, or a file that we could not open.
    Unknown(u64),
}

#[derive(Default)]
pub struct Library {
    binaries: Vec<Rc<Binary>>,
    by_file: FxHashMap<(Vec<u8>, u64), Rc<Binary>>,
    unwinder: Unwinder<Section>,
    cache: UnwindCache,
}

impl Library {
    pub fn unwind(
        &mut self,
        pid: Pid,
        modules: &[Rc<Module>],
        sample: &StackSample<'_>,
        out: &mut Vec<Address>,
    ) {
        out.clear();
        let mut regs = UnwindRegisters::new(sample.ip, sample.sp, sample.fp);
        let mut read = |addr: u64| {
            let at = addr
                .checked_sub(sample.sp)
                .and_then(|at| sample.bytes.get(at as usize..)?.first_chunk());
            at.map(|word| u64::from_ne_bytes(*word)).ok_or(())
        };
        let (mut pc, mut is_guess) = (sample.ip, false);
        while out.len() < MAX_FRAMES {
            let Some((binary, address)) = self.locate(pid, modules, pc) else {
                return out.extend((!is_guess).then_some(Address::Unknown(pc)));
            };
            let has_rule = binary.can_unwind(address);
            if is_guess && !has_rule {
                return;
            }
            out.push(Address::In { slot: binary.slot, address });
            let is_leaf = out.len() == 1;
            // Without a rule the unwinder would guess from rbp, and could skip the frame that matters.
            // For a leaf, such as clone3, it takes the word at rsp, which the next turn can check.
            if !has_rule && !is_leaf {
                return;
            }
            is_guess = !has_rule;
            let made_up = base(binary.slot) + address;
            let frame = if is_leaf {
                Some(FrameAddress::from_instruction_pointer(made_up))
            } else {
                FrameAddress::from_return_address(made_up + 1)
            };
            match frame.map(|frame| {
                self.unwinder.unwind_frame(frame, &mut regs, &mut self.cache, &mut read)
            }) {
                Some(Ok(Some(returns_to @ 1..))) => pc = returns_to - 1,
                _ => return,
            }
        }
    }

    #[inline]
    fn locate<'a>(
        &mut self,
        pid: Pid,
        modules: &'a [Rc<Module>],
        pc: u64,
    ) -> Option<(&'a Binary, u64)> {
        let module = modules.iter().find(|module| module.range.contains(&pc))?;
        let opened = module.opened.get_or_init(|| module.with(self.open(pid, module)?)).as_ref()?;
        let address = Some(pc.wrapping_sub(opened.bias)).filter(|&address| address < SLOT_BYTES)?;
        Some((&opened.binary, address))
    }

    fn open(&mut self, pid: Pid, module: &Module) -> Option<Rc<Binary>> {
        let key = (module.path.clone(), module.inode);
        if let Some(binary) = self.by_file.get(&key).filter(|binary| !binary.was_replaced()) {
            return Some(binary.clone());
        }
        let slot = Some(self.binaries.len()).filter(|&slot| slot < MAX_BINARIES)? as u32;
        let opened = Binary::open(pid, module, slot);
        let binary =
            Rc::new(opened.inspect_err(|error| log::debug!("no symbols: {error:#}")).ok()?);
        let range = base(slot)..base(slot) + SLOT_BYTES;
        self.unwinder.add_module(framehop::Module::new(
            String::new(),
            range,
            base(slot),
            binary.unwind_sections(),
        ));
        self.binaries.push(binary.clone());
        self.by_file.insert(key, binary.clone());
        Some(binary)
    }

    pub fn frames(&self, addresses: &[Address], with_lines: bool) -> Vec<Frame> {
        let frames_at = |address: &Address| match *address {
            Address::In { slot, address } => {
                self.binaries[slot as usize].frames(address, with_lines)
            }
            Address::Unknown(offset) => vec![Frame { offset, ..Frame::default() }],
        };
        addresses.iter().flat_map(frames_at).collect()
    }
}

fn base(slot: u32) -> u64 {
    u64::from(slot + 1) * SLOT_BYTES
}
