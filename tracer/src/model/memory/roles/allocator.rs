//! Memory that an allocator other than libc's hands out: known by who maps it, or by what is said of it.

use std::ops::Range;

use crate::model::Backtrace;
use crate::model::backtrace::file_name;
use crate::model::memory::calls::{Effect, Operation, Request};
use crate::model::memory::region::{Purpose, Region};
use crate::model::memory::{Memory, pages};

const PR_SET_VMA: u64 = 0x5356_4d41;

/// Each one's name, and how its functions begin where it is linked statically.
const ALLOCATORS: [(&str, &[&str]); 3] = [
    ("jemalloc", &["_rjem_", "je_"]),
    ("mimalloc", &["mi_", "_mi_"]),
    ("tcmalloc", &["TCMalloc_", "tcmalloc::"]),
];

pub fn by_caller(backtrace: &Backtrace) -> Option<Purpose> {
    // Deeper frames may be the allocator's while it calls something else, such as pthread_create.
    const DEPTH: usize = 6;
    backtrace.frames.iter().take(DEPTH).find_map(|frame| {
        let library = frame
            .module
            .as_deref()
            .and_then(|path| file_name(path).strip_prefix("lib"))
            .unwrap_or_default();
        let function = frame.function.as_deref().unwrap_or_default();
        // A Rust path is no C function, whatever its crate is called.
        let begins = |prefix: &&str| {
            function.starts_with(prefix) && function.contains("::") == prefix.contains("::")
        };
        let is_its = |(name, prefixes): &&(&str, &[&str])| {
            library.starts_with(name) || prefixes.iter().any(begins)
        };
        ALLOCATORS
            .iter()
            .find(is_its)
            .map(|(name, _)| Purpose::Allocator { name: name.as_bytes().into() })
    })
}

pub fn named(memory: &mut Memory, call: &Request<'_>) -> Effect {
    let [PR_SET_VMA, 0, addr, len, name, _] = call.args else { return None };
    let range = pages(addr, len);
    if let Some(purpose) = call.entry.string(name).and_then(by_name) {
        claim(memory, range.clone(), purpose);
    }
    Some((Operation::Mention, memory.space.place(range)?))
}

/// glibc's names are for stacks and arenas, which have better rules.
pub fn by_name(name: &[u8]) -> Option<Purpose> {
    (!name.starts_with(b" glibc: ")).then(|| Purpose::Allocator { name: name.trim_ascii().into() })
}

/// A runtime asks for huge pages for the slabs that it carves small objects from.
pub fn advised_huge(memory: &mut Memory, range: Range<u64>) {
    claim(memory, range, Purpose::Allocator { name: b"slab".as_slice().into() });
}

fn claim(memory: &mut Memory, range: Range<u64>, purpose: Purpose) {
    if memory
        .space
        .place(range.clone())
        .is_some_and(|place| matches!(place.region.purpose, Purpose::Anon(_)))
    {
        memory.space.claim(&Region::new(purpose, range, None));
    }
}
