//! Finds the caller of a function that has no call frame information, as musl's have none.
//!
//! Its return address is somewhere above the stack pointer, among data and the stale return addresses
//! of earlier calls. So a word counts only if the instruction before it is a call that can lead to
//! this very function.

use std::ops::Range;

use tracer_record::Registers;

use super::binary::Binary;
use crate::arch::{call_before, jumps_to};

/// The most words of the stack that are searched. Few of libc's frames are larger, and a longer search
/// would only find wrong answers.
const MAX_WORDS: u64 = 512;
/// How many registers a function may have pushed just below its return address.
const SAVED_REGISTERS: u64 = 6;

/// Finds the caller of the running function, whose extent in `binary` is `function`. `code_at` gives
/// the binary and the address in it for an instruction, and `read` a word of the stack.
pub fn caller<'a>(
    registers: Registers,
    binary: &Binary,
    function: &Range<u64>,
    code_at: &mut impl FnMut(u64) -> Option<(&'a Binary, u64)>,
    read: &impl Fn(u64) -> Option<u64>,
) -> Option<Registers> {
    let slots = (0..MAX_WORDS).map(|index| registers.sp.wrapping_add(index * 8));
    let (slot, ip) = slots.map_while(|slot| Some((slot, read(slot)?))).find(|&(_, word)| {
        let Some((caller, address)) = code_at(word) else { return false };
        match caller.code_before(address).and_then(|code| call_before(code, address)) {
            // Between binaries a call goes through a stub, which says nothing of where it leads.
            Some(Some(target)) if caller.id == binary.id => leads_to(binary, target, function),
            Some(_) => true,
            None => false,
        }
    })?;
    // The function may have used the frame pointer register for something else, after saving it. The
    // caller's is then the nearest saved value that points at a frame record.
    let saved = (1..=SAVED_REGISTERS).filter_map(|index| read(slot.wrapping_sub(index * 8)));
    let is_frame_record =
        |&fp: &u64| fp > slot && read(fp.wrapping_add(8)).is_some_and(|ip| code_at(ip).is_some());
    let fp = saved.chain([registers.fp]).filter(is_frame_record).min();
    Some(Registers { ip, sp: slot.checked_add(8)?, fp: fp.unwrap_or(registers.fp), link: 0 })
}

/// Whether a call of `target` reaches `function`, directly or through a function that ends by jumping
/// there. libc's wrappers often do that twice.
fn leads_to(binary: &Binary, target: u64, function: &Range<u64>) -> bool {
    let jumps_from = |start: u64| {
        let extent = binary.symbols.function_or_gap(start).unwrap_or_default();
        let targets = jumps_to(binary.code(&extent).unwrap_or_default(), extent.start);
        targets.filter(move |target| !extent.contains(target))
    };
    function.contains(&target)
        || jumps_from(target).any(|next| {
            function.contains(&next) || jumps_from(next).any(|last| function.contains(&last))
        })
}
