//! What it takes to walk a stack, beyond the call frame information.

use gimli::{Register, X86_64};

pub const RETURN_ADDRESS: Register = X86_64::RA;
pub const FRAME_POINTER: Register = X86_64::RBP;
/// The length of the instruction that makes a system call.
pub const SYSCALL_BYTES: u64 = 2;

/// The registers that a function finds as it left them when a call returns.
pub const CALLEE_SAVED: [Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];
/// Their values, as far as they are known.
pub type Saved = [Option<u64>; CALLEE_SAVED.len()];

/// The registers that a walk keeps track of. Compilers find a frame from one of these.
#[derive(Clone, Copy)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
}

impl Registers {
    /// `others` are those of a `SavedRegisters` Record.
    pub fn saved(self, others: Option<[u64; 5]>) -> Saved {
        match others {
            Some([rbx, r12, r13, r14, r15]) => [rbx, self.fp, r12, r13, r14, r15].map(Some),
            None => CALLEE_SAVED.map(|register| self.get(register)),
        }
    }

    pub fn get(self, register: Register) -> Option<u64> {
        match register {
            X86_64::RA => Some(self.ip),
            X86_64::RSP => Some(self.sp),
            X86_64::RBP => Some(self.fp),
            _ => None,
        }
    }
}

/// The caller of a function that has put nothing on the stack.
pub fn return_from_leaf(leaf: Registers, read: &impl Fn(u64) -> Option<u64>) -> Option<Registers> {
    Some(Registers { ip: read(leaf.sp)?, sp: leaf.sp.checked_add(8)?, fp: leaf.fp })
}

/// The registers of the interrupted code, if the kernel's signal frame lies at `sp`.
///
/// The frame is known by its content, since not every libc describes its trampoline.
pub fn interrupted_by_signal(sp: u64, read: &impl Fn(u64) -> Option<u64>) -> Option<Registers> {
    const KNOWN_FLAGS: u64 = 7;
    /// The code segment of a 64-bit program is in the low bits, and its stack segment in the high.
    const USER_SEGMENTS: u64 = 0x2b << 48 | 0x33;
    let field = |offset: usize| read(sp.checked_add(offset as u64)?);
    let register = |index: i32| {
        field(std::mem::offset_of!(libc::ucontext_t, uc_mcontext) + 8 * index as usize)
    };
    let is_signal_frame = field(std::mem::offset_of!(libc::ucontext_t, uc_flags))? <= KNOWN_FLAGS
        && field(std::mem::offset_of!(libc::ucontext_t, uc_link))? == 0
        && register(libc::REG_CSGSFS)? == USER_SEGMENTS;
    if !is_signal_frame {
        return None;
    }
    Some(Registers {
        ip: register(libc::REG_RIP)?,
        sp: register(libc::REG_RSP)?,
        fp: register(libc::REG_RBP)?,
    })
}

/// The caller of a function that keeps a frame pointer, as Go's and most compiled-at-run-time ones do.
pub fn follow_frame_pointer(
    frame: Registers,
    read: &impl Fn(u64) -> Option<u64>,
) -> Option<Registers> {
    if frame.fp < frame.sp || !frame.fp.is_multiple_of(8) {
        return None;
    }
    Some(Registers {
        ip: read(frame.fp.checked_add(8)?)?,
        sp: frame.fp.checked_add(16)?,
        fp: read(frame.fp)?,
    })
}

/// No call instruction is longer.
pub const CALL_BYTES: usize = 7;

pub enum CallTarget {
    Direct(u64),
    Indirect,
}

/// The call that `code` ends with, if it does. `end` is the address after it.
pub fn call_before(code: [u8; CALL_BYTES], end: u64) -> Option<CallTarget> {
    // An indirect call is 0xff and a ModRM byte with 2 in its middle field, which decides its length.
    match code {
        [_, _, 0xe8, a, b, c, d] => Some(CallTarget::Direct(
            end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()),
        )),
        [.., 0xff, 0x10..=0x13 | 0x16 | 0x17 | 0xd0..=0xd7]
        | [.., 0xff, 0x14 | 0x50..=0x53 | 0x55..=0x57, _]
        | [.., 0xff, 0x54, _, _]
        | [_, 0xff, 0x15 | 0x90..=0x93 | 0x95..=0x97, ..]
        | [0xff, 0x14 | 0x94, ..] => Some(CallTarget::Indirect),
        _ => None,
    }
}

/// Where the far jumps in `code` lead. Other bytes may look like one, and then lead nowhere of interest.
pub fn jumps_to(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    code.array_windows().enumerate().filter_map(move |(at, &[opcode, a, b, c, d])| {
        let next = start.wrapping_add(at as u64 + 5);
        (opcode == 0xe9).then(|| next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
    })
}
