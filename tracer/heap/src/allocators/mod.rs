//! Each allocator is known by the shape of its structures, so none needs a symbol. A walker checks what
//! it reads against what it has read before, and finds nothing where the two disagree.

mod glibc;
mod jemalloc;
mod mimalloc;

use std::collections::BTreeMap;
use std::ops::Range;

pub use glibc::looks_cached;
use tracer_record::{Allocator, HeapArena};

use crate::blocks::{ADDRESS_BITS, Blocks};
use crate::copy::HeapCopy;
use crate::{Area, Process, Torn};

const PAGE: u64 = 4096;
/// A census is torn if more than one part in this many of the heap has made no sense.
const TORN_SHARE: u64 = 25;

/// An allocator, and the number of one of its arenas.
type Arena = (Allocator, Option<u32>);

#[derive(Default)]
pub struct Heaps {
    pub blocks: Blocks,
    /// The ends of the ranges that are some allocator's, by their starts. Its own bookkeeping is in no arena.
    claims: BTreeMap<u64, (u64, Option<Arena>)>,
    garbled_bytes: u64,
}

impl Heaps {
    pub fn find(process: &Process<'_>, copy: &mut HeapCopy<'_>) -> Result<Self, Torn> {
        let mut heaps = Self::default();
        // What is left once the others have had theirs takes longest to search.
        for walk in [jemalloc::walk, glibc::walk, mimalloc::walk] {
            walk(process, copy, &mut heaps);
        }
        heaps.blocks.finish();
        let resident =
            heaps.claims.iter().map(|(&start, &(end, _))| copy.resident_bytes(start..end));
        if heaps.garbled_bytes > resident.sum::<u64>() / TORN_SHARE { Err(Torn) } else { Ok(heaps) }
    }

    /// Says whether nobody had any of the range yet. If somebody had, it stays theirs.
    fn claim(&mut self, range: Range<u64>, arena: Option<Arena>) -> bool {
        let is_free = !range.is_empty()
            && range.end >> ADDRESS_BITS == 0
            && self
                .claims
                .range(..range.end)
                .next_back()
                .is_none_or(|(_, &(end, _))| end <= range.start);
        match self.claims.range_mut(..range.start).next_back() {
            _ if !is_free => {}
            Some((_, (end, same))) if (*end, *same) == (range.start, arena) => *end = range.end,
            _ => drop(self.claims.insert(range.start, (range.end, arena))),
        }
        is_free
    }

    /// The parts of `range` that no allocator has.
    pub fn unclaimed(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        let before = self.claims.range(..range.start).next_back();
        let (mut parts, mut from) = (Vec::new(), range.start);
        for (&start, &(end, _)) in before.into_iter().chain(self.claims.range(range.clone())) {
            parts.extend((from < start).then_some(from..start));
            from = from.max(end);
        }
        parts.extend((from < range.end).then_some(from..range.end));
        parts
    }

    pub fn describe(&self, copy: &HeapCopy<'_>) -> Vec<HeapArena> {
        let mut arenas = BTreeMap::new();
        let mut blocks = self.blocks.iter().peekable();
        for (&start, &(end, arena)) in &self.claims {
            let Some((allocator, number)) = arena else { continue };
            let new =
                HeapArena { allocator, number, resident_bytes: 0, live_bytes: 0, free_bytes: 0 };
            let arena = arenas.entry((allocator, number)).or_insert(new);
            // glibc counts each block's header as a part of it.
            let (header, mut in_use) = (if allocator == Allocator::Glibc { 8 } else { 0 }, 0);
            while let Some(block) = blocks.next_if(|block| block.start < end) {
                let size = block.end - block.start;
                arena.live_bytes += size + header;
                in_use += header + if size > PAGE { copy.resident_bytes(block) } else { size };
            }
            let resident = copy.resident_bytes(start..end);
            arena.resident_bytes += resident;
            arena.free_bytes += resident.saturating_sub(in_use);
        }
        arenas.into_values().collect()
    }

    pub fn areas(&self) -> Vec<(Allocator, Range<u64>)> {
        const MAX_AREAS: usize = 256;
        let mut areas: Vec<(Allocator, Range<u64>)> = Vec::new();
        for (&start, &(end, arena)) in &self.claims {
            match (arena, areas.last_mut()) {
                (None | Some((Allocator::Glibc, _)), _) => {}
                (Some((allocator, _)), Some((same, last)))
                    if (*same, last.end) == (allocator, start) =>
                {
                    last.end = end
                }
                (Some((allocator, _)), _) => areas.push((allocator, start..end)),
            }
        }
        areas.sort_by_key(|(_, range)| std::cmp::Reverse(range.end - range.start));
        areas.truncate(MAX_AREAS);
        areas
    }
}

impl Process<'_> {
    pub(crate) fn area_at(&self, addr: u64) -> Option<&Area> {
        self.areas
            .get(self.areas.partition_point(|it| it.range.end <= addr))
            .filter(|it| it.range.start <= addr)
    }

    /// Whether so many bytes from `start` are all mapped.
    fn has(&self, start: u64, bytes: u64) -> bool {
        let (mut from, Some(end)) = (start, start.checked_add(bytes)) else { return false };
        for area in &self.areas[self.areas.partition_point(|it| it.range.end <= start)..] {
            if from >= end || area.range.start > from {
                break;
            }
            from = area.range.end;
        }
        from >= end
    }
}
