//! jemalloc 5. A radix tree maps each page to the record of its extent, with its size class. An extent is
//! one large block, or a slab of small ones with a bitmap of those that are free.
//!
//! The tree's root is a static, and each leaf covers 1 GiB. Blocks in a thread's cache count as live, as they
//! do in jemalloc's own statistics.

use std::ops::Range;

use rustc_hash::FxHashSet;
use tracer_record::Allocator;

use super::{Heaps, PAGE};
use crate::copy::HeapCopy;
use crate::{AreaKind, Process};

const LEAF_ENTRIES: u64 = 1 << 18;
const LEAF_BYTES: u64 = 8 * LEAF_ENTRIES;
/// An extent that is not in use has this size class.
const NO_CLASS: u64 = 232;
const BITMAP_OFFSET: u64 = 64;
const MAX_REGIONS: u64 = 512;
const MAX_CANDIDATES: usize = 1 << 12;

struct Extent {
    record: u64,
    range: Range<u64>,
    /// A large block begins at a random place in its first page.
    first_block: u64,
    arena: u32,
    class: u64,
    is_slab: bool,
}

/// 8, then multiples of 16, then four sizes for each doubling.
fn size_of_class(class: u64) -> u64 {
    match class {
        0 => 8,
        1..=4 => 16 * class,
        _ => (5 + (class - 5) % 4) << (4 + (class - 5) / 4).min(56),
    }
}

/// The extent whose first page has this entry of a leaf.
fn extent_at(
    process: &Process<'_>,
    copy: &mut HeapCopy<'_>,
    index: u64,
    entry: u64,
) -> Option<Extent> {
    let (record, class) = (entry & 0xffff_ffff_ffc0, entry >> 48);
    if class > NO_CLASS || process.area_at(record).is_none() {
        return None;
    }
    let [bits, first_block, size] = copy.array(record);
    let (start, size) = (first_block & !(PAGE - 1), size & !(PAGE - 1));
    let (arena, is_slab) = ((bits & 0xfff) as u32, entry & 1 != 0);
    let is_it = (start / PAGE) % LEAF_ENTRIES == index && size > 0 && process.has(start, size);
    is_it.then(|| Extent { record, range: start..start + size, first_block, arena, class, is_slab })
}

/// The entries of what may be a leaf, with their indices. Each page of a slab has one, and the first will do.
fn entries(copy: &mut HeapCopy<'_>, range: Range<u64>, leaf: u64) -> Vec<(u64, u64)> {
    let mut entries: Vec<(u64, u64)> = Vec::new();
    copy.scan(range, |addr, words| {
        for (index, &entry) in ((addr - leaf) / 8..).zip(words) {
            entries.extend(
                (entry != 0 && entries.last().is_none_or(|last| last.1 != entry))
                    .then_some((index, entry)),
            );
        }
    });
    entries
}

fn is_leaf(process: &Process<'_>, copy: &mut HeapCopy<'_>, leaf: u64) -> bool {
    const ENTRIES_TRIED: usize = 16;
    let pages = copy.resident_in(leaf..leaf + LEAF_BYTES).flat_map(|it| {
        (it.start..it.end).step_by(PAGE as usize).map(move |at| at..it.end.min(at + PAGE))
    });
    let first: Vec<_> =
        pages.flat_map(|page| entries(copy, page, leaf)).take(ENTRIES_TRIED).collect();
    first.into_iter().any(|(index, entry)| extent_at(process, copy, index, entry).is_some())
}

pub fn walk(process: &Process<'_>, copy: &mut HeapCopy<'_>, heaps: &mut Heaps) {
    let mut leaves = FxHashSet::default();
    for area in process
        .areas
        .iter()
        .filter(|it| matches!(it.kind, AreaKind::Statics | AreaKind::SystemStatics))
    {
        // The rest of an area that has been merged with the statics is not theirs.
        copy.scan(
            area.range.start..area.range.end.min(area.range.start + (64 << 20)),
            |_, words| {
                // The root holds nothing but leaves and zeros, unlike most other data.
                let may_be_leaf = |&(at, &word): &(usize, &u64)| {
                    let mut around = words[at.saturating_sub(4)..].iter().take(9);
                    word != 0
                        && around.all(|it| it.is_multiple_of(64))
                        && process.has(word, LEAF_BYTES)
                };
                let found = words.iter().enumerate().filter(may_be_leaf).map(|(_, &word)| word);
                leaves.extend(found.take(MAX_CANDIDATES - leaves.len()));
            },
        );
    }
    let mut leaves = Vec::from_iter(leaves);
    leaves.sort_unstable();
    let mut records = FxHashSet::default();
    for leaf in leaves {
        if !is_leaf(process, copy, leaf) || !heaps.claim(leaf..leaf + LEAF_BYTES, None) {
            continue;
        }
        let mut entries = entries(copy, leaf..leaf + LEAF_BYTES, leaf);
        // Records are read in the order in which they lie.
        entries.sort_unstable_by_key(|&(_, entry)| entry << 16);
        for (index, entry) in entries {
            let Some(extent) = extent_at(process, copy, index, entry) else { continue };
            records.insert(extent.record - extent.record % PAGE);
            if heaps.claim(extent.range.clone(), Some((Allocator::Jemalloc, Some(extent.arena))))
                && extent.class != NO_CLASS
                && !add_blocks(copy, heaps, &extent)
            {
                heaps.garbled_bytes += copy.resident_bytes(extent.range);
            }
        }
    }
    // The records point to every large block, and would keep them all alive.
    for page in records {
        heaps
            .unclaimed(&(page..page + PAGE))
            .into_iter()
            .for_each(|part| _ = heaps.claim(part, None));
    }
}

/// Says whether the extent's size fits its class.
fn add_blocks(copy: &mut HeapCopy<'_>, heaps: &mut Heaps, extent: &Extent) -> bool {
    let (size, bytes) = (size_of_class(extent.class), extent.range.end - extent.range.start);
    if !extent.is_slab {
        // Since 5.3.1 a large block is rounded up only to a page, and has the class that is next above.
        let below = size_of_class(extent.class.saturating_sub(1));
        let fits = (below + 1..=size + PAGE).contains(&bytes);
        if fits {
            heaps.blocks.push(extent.first_block, size.min(extent.range.end - extent.first_block));
        }
        return fits;
    }
    if !bytes.is_multiple_of(size) || bytes / size > MAX_REGIONS {
        return false;
    }
    for region in 0..bytes / size {
        if copy.word(extent.record + BITMAP_OFFSET + region / 64 * 8) >> (region % 64) & 1 == 0 {
            heaps.blocks.push(extent.range.start + region * size, size);
        }
    }
    true
}

#[cfg(test)]
#[test]
fn size_classes_are_jemallocs() {
    let sizes = [0, 1, 4, 5, 8, 9, 12, 13, 35, 36].map(size_of_class);
    assert_eq!(sizes, [8, 16, 64, 80, 128, 160, 256, 320, 14 << 10, 16 << 10]);
}
