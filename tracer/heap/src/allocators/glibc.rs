//! glibc's malloc. A heap is a row of chunks. Each begins with its size, and with whether the one before is in use.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tracer_record::Allocator;

use super::{Heaps, PAGE};
use crate::copy::HeapCopy;
use crate::{AreaKind, Process};

const PREVIOUS_IN_USE: u64 = 1;
const MAPPED: u64 = 2;
const HEADER: u64 = 16;
const MIN_CHUNK: u64 = 32;
/// The heaps of all arenas but the main one are aligned to their greatest size.
const HEAP_BYTES: u64 = 64 << 20;
/// So many chunks in a row that fit show where the row goes on.
const CHUNKS_AS_PROOF: usize = 6;
/// A thread's cache and the fast bins keep chunks up to this size, which look as if they were in use.
const MAX_CACHED: u64 = 1032;

/// Whether the first word of a block is a link of one of those lists, which glibc scrambles with its address.
#[inline]
pub fn looks_cached(block: &Range<u64>, first_word: u64, heap: &Range<u64>) -> bool {
    let next = first_word ^ (block.start >> 12);
    block.end - block.start <= MAX_CACHED
        && (next == 0 || (next.is_multiple_of(16) && heap.contains(&next)))
}

pub fn walk(process: &Process<'_>, copy: &mut HeapCopy<'_>, heaps: &mut Heaps) {
    let mut numbers = FxHashMap::default();
    for area in &process.areas {
        let Range { start, end } = area.range;
        if area.kind == AreaKind::Break {
            walk_heap(copy, heaps, area.range.clone(), start, 0);
            continue;
        }
        for base in (start.next_multiple_of(HEAP_BYTES)..end).step_by(HEAP_BYTES as usize) {
            let [arena, previous, size] = copy.array(base);
            let is_first = arena.wrapping_sub(base) < PAGE;
            let is_heap = (HEADER..PAGE).contains(&(arena % HEAP_BYTES))
                && previous.is_multiple_of(HEAP_BYTES)
                && (previous == 0) == is_first
                && size.is_multiple_of(PAGE)
                && (PAGE..=HEAP_BYTES).contains(&size);
            if is_heap {
                let next = numbers.len() as u32 + 1;
                let number = *numbers.entry(arena).or_insert(next);
                // The arena's own state has over 2 KiB of list heads.
                let after_header = if is_first { arena + 2048 } else { base + 32 };
                // A heap that has shrunk keeps its mapping.
                if walk_heap(
                    copy,
                    heaps,
                    base..end.min(base + size),
                    after_header.next_multiple_of(16),
                    number,
                ) {
                    heaps.claim(
                        base + size..end.min(base + HEAP_BYTES),
                        Some((Allocator::Glibc, Some(number))),
                    );
                }
            }
        }
    }
    for area in process.areas.iter().filter(|it| it.kind != AreaKind::Break) {
        for range in heaps.unclaimed(&area.range) {
            find_mapped_chunks(copy, heaps, range);
        }
    }
}

/// Where the chunk at `at` ends, if it can be one.
#[inline]
fn end_of_chunk(copy: &mut HeapCopy<'_>, at: u64, heap_end: u64) -> Option<u64> {
    let field = copy.word(at + 8);
    let (size, end) = (field & !7, at.saturating_add(field & !7));
    // The last chunk reaches to the end, which may have moved on since the areas were listed.
    let fits = end <= heap_end
        || (end.is_multiple_of(PAGE) && size < HEAP_BYTES && field & PREVIOUS_IN_USE != 0);
    let is_fence = size == HEADER && end + 2 * HEADER >= heap_end;
    (field & (MAPPED | 8) == 0 && (size >= MIN_CHUNK || is_fence) && fits).then_some(end)
}

/// The first address in `within` from which a row of chunks goes on.
fn find_row(copy: &mut HeapCopy<'_>, within: Range<u64>, heap_end: u64) -> Option<u64> {
    let candidates =
        copy.resident_in(within).flat_map(|it| (it.start.next_multiple_of(16)..it.end).step_by(16));
    candidates.into_iter().find(|&start| {
        let mut at = start;
        (0..CHUNKS_AS_PROOF).all(|_| {
            at + HEADER >= heap_end
                || end_of_chunk(copy, at, heap_end).map(|end| at = end).is_some()
        })
    })
}

/// Says whether it is a heap. Its first chunk is a little after `from`.
fn walk_heap(
    copy: &mut HeapCopy<'_>,
    heaps: &mut Heaps,
    range: Range<u64>,
    from: u64,
    number: u32,
) -> bool {
    let (blocks_before, mut garbled) = (heaps.blocks.len(), 0);
    let Some(mut at) = find_row(copy, from..range.end.min(from + 2 * PAGE), range.end) else {
        return false;
    };
    while at + MIN_CHUNK <= range.end {
        let Some(end) = end_of_chunk(copy, at, range.end) else {
            let next = find_row(copy, at + 16..range.end, range.end).unwrap_or(range.end);
            garbled += copy.resident_bytes(at..next);
            at = next;
            continue;
        };
        if end + HEADER <= range.end
            && end - at >= MIN_CHUNK
            && copy.word(end + 8) & PREVIOUS_IN_USE != 0
        {
            heaps.blocks.push(at + HEADER, end - at - 8);
        }
        at = end;
    }
    // What `brk` has made may be another allocator's.
    let is_heap = (number > 0 || garbled <= copy.resident_bytes(range.clone()) / 2)
        && heaps.claim(range, Some((Allocator::Glibc, Some(number))));
    if is_heap {
        heaps.garbled_bytes += garbled;
    } else {
        heaps.blocks.truncate(blocks_before);
    }
    is_heap
}

/// A large block has a mapping of its own, which the kernel merges with its neighbours.
fn find_mapped_chunks(copy: &mut HeapCopy<'_>, heaps: &mut Heaps, range: Range<u64>) {
    /// Another allocator's memory is not read to its end for these.
    const MAX_MISSES: u32 = 1 << 14;
    let (mut next, mut misses) = (range.start, 0);
    for part in copy.resident_in(range.clone()) {
        next = next.max(part.start);
        while next < part.end && misses < MAX_MISSES {
            let [before, field] = copy.array(next);
            let size = field & !7;
            let is_chunk =
                before == 0 && field % PAGE == MAPPED && size > 0 && size <= range.end - next;
            if is_chunk && heaps.claim(next..next + size, Some((Allocator::Glibc, None))) {
                heaps.blocks.push(next + HEADER, size - HEADER);
                next += size;
            } else {
                (next, misses) = (next + PAGE, misses + 1);
            }
        }
    }
}
