//! What it takes to walk a stack, beyond the call frame information.

use gimli::{Register, Vendor, X86_64};
use tracer_record::{OtherRegisters, Registers};

pub const VENDOR: Vendor = Vendor::Default;
pub const RETURN_ADDRESS: Register = X86_64::RA;
pub const FRAME_POINTER: Register = X86_64::RBP;
/// The length of the instruction that makes a system call.
pub const SYSCALL_BYTES: u64 = 2;

/// The registers that a function finds as it left them when a call returns.
pub const CALLEE_SAVED: [Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];
/// The values of the callee-saved registers, as far as they are known.
pub type Saved = [Option<u64>; CALLEE_SAVED.len()];

/// Whether code with no call frame information can be trusted to keep a frame pointer.
pub const KEEPS_FRAME_POINTERS: bool = false;

pub fn saved(registers: Registers, others: Option<OtherRegisters>) -> Saved {
    match others {
        Some([rbx, r12, r13, r14, r15]) => [rbx, registers.fp, r12, r13, r14, r15].map(Some),
        None => CALLEE_SAVED.map(|register| value_of(register, registers)),
    }
}

pub fn value_of(register: Register, registers: Registers) -> Option<u64> {
    match register {
        X86_64::RA => Some(registers.ip),
        X86_64::RSP => Some(registers.sp),
        X86_64::RBP => Some(registers.fp),
        _ => None,
    }
}

/// Strips the signature from a saved return address. On x86-64 there is none.
pub fn plain_address(saved: u64) -> u64 {
    saved
}

/// The caller of a function that has put nothing on the stack.
pub fn return_from_leaf(leaf: Registers, read: &impl Fn(u64) -> Option<u64>) -> Option<Registers> {
    Some(Registers { ip: read(leaf.sp)?, sp: leaf.sp.checked_add(8)?, ..leaf })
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
        link: 0,
    })
}

/// The length of the longest call instruction.
pub const CALL_BYTES: usize = 7;

/// If `code` ends with a call: where it leads, unless it is indirect. `end` is the address after it.
pub fn call_before(code: [u8; CALL_BYTES], end: u64) -> Option<Option<u64>> {
    // An indirect call is 0xff and a ModRM byte with 2 in its middle field, which decides its length.
    match code {
        [_, _, 0xe8, a, b, c, d] => {
            Some(Some(end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())))
        }
        [.., 0xff, 0x10..=0x13 | 0x16 | 0x17 | 0xd0..=0xd7]
        | [.., 0xff, 0x14 | 0x50..=0x53 | 0x55..=0x57, _]
        | [.., 0xff, 0x54, _, _]
        | [_, 0xff, 0x15 | 0x90..=0x93 | 0x95..=0x97, ..]
        | [0xff, 0x14 | 0x94, ..] => Some(None),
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
