//! A malloc block is plain memory that libc maps for itself. A program's own mmap looks the same,
//! so only the caller can tell them apart.

use tracer_record::Prot;

use super::{Mmap, Rule};

pub const RULE: Rule = Rule { noun: "malloc block", recognise };

/// Where libc is linked statically, its frames are known only by name.
const MALLOC_FUNCTIONS: [&str; 4] =
    ["sysmalloc", "__libc_malloc_impl", "alloc_slot", "alloc_group"];
/// glibc adds these under the tunable `glibc.malloc.hugetlb`.
const HUGE_PAGE_FLAGS: i32 = libc::MAP_HUGETLB | libc::MAP_HUGE_MASK << libc::MAP_HUGE_SHIFT;

fn recognise(Mmap { mapping, frames }: &Mmap<'_>) -> Option<&'static str> {
    let is_plain = mapping.hint == 0
        && mapping.prot == Prot::READ_WRITE
        && mapping.flags & !HUGE_PAGE_FLAGS == libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // The first frame is the mmap wrapper, which with debug information is several.
    let wrapper = frames.first()?;
    let caller = frames.iter().find(|frame| frame.offset != wrapper.offset)?;
    let function = caller.function.as_deref().unwrap_or_default();
    let is_malloc =
        caller.is_libc() || MALLOC_FUNCTIONS.iter().any(|name| function.starts_with(name));
    (is_plain && is_malloc).then_some("")
}
