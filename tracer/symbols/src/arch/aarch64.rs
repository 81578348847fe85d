//! What it takes to walk a stack, beyond the call frame information.

use gimli::{AArch64, Register, Vendor};
use tracer_record::{OtherRegisters, Registers};

/// arm64's call frame information has an extra instruction, which says whether the return address is
/// signed.
pub const VENDOR: Vendor = Vendor::AArch64;
pub const RETURN_ADDRESS: Register = AArch64::X30;
pub const FRAME_POINTER: Register = AArch64::X29;
/// The length of the instruction that makes a system call.
pub const SYSCALL_BYTES: u64 = 4;

/// The registers that a function finds as it left them when a call returns: x19 to x29.
pub const CALLEE_SAVED: [Register; 11] = {
    use AArch64 as R;
    [R::X19, R::X20, R::X21, R::X22, R::X23, R::X24, R::X25, R::X26, R::X27, R::X28, R::X29]
};
/// The values of the callee-saved registers, as far as they are known.
pub type Saved = [Option<u64>; CALLEE_SAVED.len()];

/// Whether code with no call frame information can be trusted to keep a frame pointer.
pub const KEEPS_FRAME_POINTERS: bool = true;

pub fn saved(registers: Registers, others: Option<OtherRegisters>) -> Saved {
    std::array::from_fn(|index| match CALLEE_SAVED[index] {
        FRAME_POINTER => Some(registers.fp),
        _ => others.map(|others| others[index]),
    })
}

pub fn value_of(register: Register, registers: Registers) -> Option<u64> {
    match register {
        AArch64::SP => Some(registers.sp),
        FRAME_POINTER => Some(registers.fp),
        RETURN_ADDRESS => Some(registers.link).filter(|&link| link != 0),
        _ => None,
    }
}

/// A saved return address, without its signature. Only the CPU knows which bits that takes.
pub fn plain_address(mut saved: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which changes only x30, and does nothing on a CPU that signs nothing.
    unsafe { std::arch::asm!("hint #7", inout("x30") saved, options(nomem, nostack, pure)) };
    saved
}

/// The caller of a function that has called nothing.
pub fn return_from_leaf(leaf: Registers, _: &impl Fn(u64) -> Option<u64>) -> Option<Registers> {
    Some(Registers { ip: plain_address(value_of(RETURN_ADDRESS, leaf)?), link: 0, ..leaf })
}

/// The registers of the interrupted code, if the kernel's signal frame lies at `sp`.
///
/// The frame is known by its content, since the trampoline in the vDSO has no rule.
pub fn interrupted_by_signal(sp: u64, read: &impl Fn(u64) -> Option<u64>) -> Option<Registers> {
    /// A `siginfo_t` comes first, and then a `ucontext_t`.
    const CONTEXT: usize = 128;
    const REGISTERS: usize = CONTEXT + std::mem::offset_of!(libc::ucontext_t, uc_mcontext) + 8;
    /// The size and the tag of the record of vector registers, which is always the first after these.
    const VECTORS: u64 = 528 << 32 | 0x4650_8001;
    let field = |offset: usize| read(sp.checked_add(offset as u64)?);
    let register = |index: usize| field(REGISTERS + 8 * index);
    if field(CONTEXT)? != 0 || field(CONTEXT + 8)? != 0 || register(35)? != VECTORS {
        return None;
    }
    Some(Registers { fp: register(29)?, link: register(30)?, sp: register(31)?, ip: register(32)? })
}

pub const CALL_BYTES: usize = 4;

/// If `code` is a call: where it leads, unless it is indirect. `end` is the address after it.
pub fn call_before(code: [u8; CALL_BYTES], end: u64) -> Option<Option<u64>> {
    match u32::from_le_bytes(code) {
        word if word >> 26 == 0b10_0101 => Some(Some(branch_target(word, end.wrapping_sub(4)))),
        word if word & 0xffff_fc1f == 0xd63f_0000 => Some(None),
        _ => None,
    }
}

/// Where the jumps in `code` lead.
pub fn jumps_to(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    let words = code.as_chunks().0.iter().copied().map(u32::from_le_bytes).zip((0..).step_by(4));
    let jumps = words.filter(|(word, _)| word >> 26 == 0b00_0101);
    jumps.map(move |(word, offset)| branch_target(word, start.wrapping_add(offset)))
}

fn branch_target(word: u32, at: u64) -> u64 {
    at.wrapping_add_signed((((word << 6) as i32) >> 4).into())
}
