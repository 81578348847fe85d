//! A malloc block is plain memory that libc maps for itself. A program's own mmap looks the same,
//! so only the caller can tell them apart.

use crate::model::Backtrace;
use crate::model::backtrace::is_libc;
use crate::model::memory::calls::Request;
use crate::model::memory::region::Purpose;

/// Where libc is linked statically, its frames are known only by name.
const MALLOC_FUNCTIONS: [&str; 4] =
    ["sysmalloc", "__libc_malloc_impl", "alloc_slot", "alloc_group"];

pub fn by_caller(call: &Request<'_>, backtrace: &Backtrace) -> Option<Purpose> {
    let [hint, _, prot, flags, ..] = call.args.map(|arg| arg as i32);
    let is_plain = hint == 0
        && prot == libc::PROT_READ | libc::PROT_WRITE
        && flags == libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // The first frame is the mmap wrapper, which with debug information is several.
    let wrapper = backtrace.frames.first()?;
    let caller = backtrace.frames.iter().find(|frame| frame.offset != wrapper.offset)?;
    let function = caller.function.as_deref().unwrap_or_default();
    let is_malloc =
        is_libc(caller) || MALLOC_FUNCTIONS.iter().any(|name| function.starts_with(name));
    (is_plain && is_malloc).then_some(Purpose::MallocBlock)
}
