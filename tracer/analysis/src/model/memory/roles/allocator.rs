//! Memory that an allocator other than libc's hands out. It is known by who maps it, by the name
//! that the program gives it, or by a census of the heap.

use std::ops::Range;

use tracer_record::Allocator;
use tracer_record::code_names::file_name;

use super::{Mmap, Rule};
use crate::model::frame::Frame;
use crate::model::memory::calls::{Effect, MemoryCall};
use crate::model::memory::image::Image;
use crate::model::memory::region::{Operation, Purpose, Region};
use crate::model::role::Role;

pub const RULE: Rule = Rule { noun: "allocator memory", recognise };

const PR_SET_VMA: u64 = 0x5356_4d41;

/// Each one's name, and how its functions begin where it is linked statically.
const ALLOCATORS: [(&str, &[&str]); 3] = [
    ("jemalloc", &["_rjem_", "je_"]),
    ("mimalloc", &["mi_", "_mi_"]),
    ("tcmalloc", &["TCMalloc_", "tcmalloc::"]),
];

fn recognise(mmap: &Mmap<'_>) -> Option<&'static str> {
    // Deeper frames may be the allocator's while it calls something else, such as pthread_create.
    const DEPTH: usize = 6;
    mmap.frames.iter().take(DEPTH).find_map(|frame| allocator_of(frame))
}

fn allocator_of(frame: &Frame) -> Option<&'static str> {
    let library = frame.module.as_deref().and_then(|path| file_name(path).strip_prefix("lib"));
    let function = frame.function.as_deref().unwrap_or_default();
    // A Rust path is no C function, whatever its crate is called.
    let is_function_of = |prefix: &&str| {
        function.starts_with(prefix) && function.contains("::") == prefix.contains("::")
    };
    let &(name, _) = ALLOCATORS.iter().find(|(name, prefixes)| {
        library.is_some_and(|library| library.starts_with(name))
            || prefixes.iter().any(is_function_of)
    })?;
    Some(name)
}

pub fn named(image: &mut Image, call: &MemoryCall<'_>) -> Effect {
    let [PR_SET_VMA, 0, addr, len, name, _] = call.args else { return None };
    let range = image.space.platform.pages(addr, len);
    let is_unexplained =
        matches!(image.space.place(range.clone())?.region.purpose, Purpose::Anon(_));
    if is_unexplained && let Some(purpose) = call.entry.string(name).and_then(by_name) {
        image.space.claim(&Region::new(purpose, range.clone(), None));
    }
    Some((Operation::Mention, image.space.place(range)?))
}

/// A census has found these areas to be allocators'. Each mapping that has some of one, and no better role, is that allocator's.
pub fn found(image: &mut Image, areas: &[(Allocator, Range<u64>)]) {
    for (allocator, area) in areas {
        let spans = image.space.within(area.clone()).filter(|(_, span)| span.role() == Role::Anon);
        for block in Vec::from_iter(spans.map(|(_, span)| span.region.block.clone())) {
            let unexplained =
                image.space.within(block).filter(|(_, span)| span.role() == Role::Anon);
            for range in Vec::from_iter(unexplained.map(|(range, _)| range)) {
                let purpose = Purpose::Recognised {
                    role: Role::Allocator,
                    name: allocator.name().as_bytes().into(),
                };
                image.space.claim(&Region::new(purpose, range, None));
            }
        }
    }
}

pub fn by_name(name: &[u8]) -> Option<Purpose> {
    // glibc's names are for stacks and arenas, which have better rules.
    if name.starts_with(b" glibc: ") {
        return None;
    }
    Some(Purpose::Recognised { role: Role::Allocator, name: name.trim_ascii().into() })
}
