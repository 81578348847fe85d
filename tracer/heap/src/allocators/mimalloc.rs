//! mimalloc 2 and 3. A *page* is a run of blocks of one size. Its record says how many have been handed out
//! so far, and has three lists of those that have been freed since.
//!
//! Where the records lie differs from release to release, but they always come before their pages. So they are
//! searched for, in all memory that is not yet known to be a page. Builds that scramble their lists are not read.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashSet;
use tracer_record::Allocator;

use super::Heaps;
use crate::copy::HeapCopy;
use crate::{AreaKind, Process};

const SLICE: u64 = 64 << 10;
const SEGMENT: u64 = 32 << 20;

#[derive(Clone, Copy)]
struct Page {
    start: u64,
    block_size: u64,
    /// Numbers of blocks: in use, ever handed out, and in all.
    used: u64,
    capacity: u64,
    reserved: u64,
    free_lists: [u64; 3],
}

fn field(word: u64, index: u32) -> u64 {
    word >> (16 * index) & 0xffff
}

impl Page {
    /// From 2.1.4 on, a record has its block size at `at`, and then its page's address.
    fn read(copy: &mut HeapCopy<'_>, at: u64) -> [Self; 2] {
        let [a, b, c, d, block_size, start, e] = copy.array(at.wrapping_sub(32));
        let page = |[used, capacity, reserved]: [u64; 3], free_lists| Self {
            start,
            block_size,
            used,
            capacity,
            reserved,
            free_lists,
        };
        let of_release_2 = page([field(d, 0), field(a, 1), field(a, 2)], [b, c, e & !3]);
        let of_release_3 = page([field(b, 0), field(b, 1), field(b, 2)], [a, c, d & !3]);
        [of_release_2, of_release_3]
    }

    fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.reserved.saturating_mul(self.block_size))
    }

    fn index_of(&self, block: u64) -> Option<usize> {
        let offset =
            block.checked_sub(self.start).filter(|it| it.is_multiple_of(self.block_size))?;
        (offset / self.block_size < self.capacity).then_some((offset / self.block_size) as usize)
    }

    fn has_lists_in_place(&self) -> bool {
        self.free_lists.iter().all(|&head| head == 0 || self.index_of(head).is_some())
    }

    fn is_plausible(&self, process: &Process<'_>) -> bool {
        let Range { start, end } = self.range();
        let is_full = self.free_lists[..2] == [0, 0];
        (1..=self.capacity).contains(&self.used)
            && self.capacity <= self.reserved
            && is_full == (self.used == self.capacity)
            && end - start >= SLICE / 2
            && start % SLICE <= self.block_size.saturating_mul(4).max(4096)
            && process.has(start, end - start)
            && self.has_lists_in_place()
    }

    /// A list that has changed as it was read counts up to where it breaks off.
    fn add_blocks(&self, copy: &mut HeapCopy<'_>, heaps: &mut Heaps, delayed: &FxHashSet<u64>) {
        let mut is_free = vec![false; self.capacity as usize];
        for mut block in self.free_lists {
            while let Some(index) = self.index_of(block).filter(|&index| !is_free[index]) {
                (is_free[index], block) = (true, copy.word(block));
            }
        }
        let used = (0..).zip(is_free).filter(|(_, is_free)| !is_free);
        let live = used.map(|(index, _)| self.start + index * self.block_size);
        let live = live.filter(|start| !delayed.contains(start));
        let count = live.map(|start| heaps.blocks.push(start, self.block_size)).count();
        heaps.garbled_bytes += (count as u64).saturating_sub(self.used) * self.block_size;
    }
}

pub fn walk(process: &Process<'_>, copy: &mut HeapCopy<'_>, heaps: &mut Heaps) {
    let areas = process.areas.iter().filter(|it| it.kind == AreaKind::Anonymous);
    let mut delayed = None;
    for range in Vec::from_iter(areas.flat_map(|area| heaps.unclaimed(&area.range))) {
        let mut pages = pages_of_old_segments(process, copy, &range);
        if pages.is_empty() && range.end - range.start >= 2 * SLICE {
            pages = search(process, copy, &range);
        }
        let pages: Vec<_> =
            pages.into_iter().filter(|page| page.range().end <= range.end).collect();
        if !pages.is_empty() && heaps.claim(range, Some((Allocator::Mimalloc, Some(0)))) {
            let mut end = 0;
            for page in pages {
                if page.start >= end {
                    let delayed = delayed.get_or_insert_with(|| delayed_frees(process, copy));
                    page.add_blocks(copy, heaps, delayed);
                    end = page.range().end;
                }
            }
        }
    }
}

/// The blocks of the main thread that others have freed, and that mimalloc 2 has yet to return to their pages.
///
/// That thread's heap is a static, which would else seem to own them and whatever they once pointed to. It is known
/// by its queues of pages, each of three words that end in a size. The head of the list comes before the thread's
/// pointer, which is the address of a word that holds that very address.
fn delayed_frees(process: &Process<'_>, copy: &mut HeapCopy<'_>) -> FxHashSet<u64> {
    const FIRST_SIZES: [u64; 6] = [8, 8, 16, 24, 32, 40];
    const QUEUES_BYTES: u64 = 75 * 24;
    const MAX_WORDS_BEFORE_QUEUES: u64 = 175;
    const MAX_BLOCKS: usize = 1 << 20;
    let mut queues = Vec::new();
    for area in process
        .areas
        .iter()
        .filter(|it| matches!(it.kind, AreaKind::Statics | AreaKind::SystemStatics))
    {
        let end = area.range.end.min(area.range.start + (16 << 20));
        copy.scan(area.range.start..end, |addr, words| {
            let is_first = |run: &[u64]| run[2..].iter().step_by(3).eq(&FIRST_SIZES);
            let runs = (addr..).step_by(8).zip(words.windows(3 * FIRST_SIZES.len()));
            queues.extend(runs.filter(|(_, run)| is_first(run)).map(|(at, _)| at).take(4));
        });
    }
    let mut blocks = FxHashSet::default();
    for first in queues {
        let before = (1..MAX_WORDS_BEFORE_QUEUES).map(|words| first.wrapping_sub(8 * words));
        let is_thread = |&at: &u64| {
            let pointer = copy.word(at);
            pointer != 0 && copy.word(pointer) == pointer
        };
        let thread = [first + QUEUES_BYTES + 8].into_iter().chain(before).find(is_thread);
        let mut block = thread.map_or(0, |at| copy.word(at.wrapping_sub(8)));
        while block != 0 && blocks.len() < MAX_BLOCKS && blocks.insert(block) {
            block = copy.word(block);
        }
    }
    blocks
}

/// In order of address.
fn search(process: &Process<'_>, copy: &mut HeapCopy<'_>, range: &Range<u64>) -> Vec<Page> {
    /// Memory that has no record in this much of it is somebody else's.
    const MAX_BEFORE_FIRST: u64 = 16 << 20;
    let (mut pages, mut searched) = (BTreeMap::<u64, Page>::new(), 0);
    for part in copy.resident_in(range.clone()) {
        let mut at = part.start;
        while at < part.end && (searched < MAX_BEFORE_FIRST || !pages.is_empty()) {
            if let Some(known) = pages
                .range(..=at)
                .next_back()
                .map(|(_, it)| it.range())
                .filter(|it| it.contains(&at))
            {
                at = known.end;
                continue;
            }
            let until =
                pages.range(at..).next().map_or(part.end, |(&start, _)| start.min(part.end));
            let words = copy.words(at);
            let words = &words[..words.len().min((until - at).div_ceil(8) as usize)];
            // The address of a page lies ahead, and follows a size.
            let Some(index) = words
                .iter()
                .position(|&word| word > at && word < range.end && word.is_multiple_of(8))
            else {
                (at, searched) = (at + 8 * words.len() as u64, searched + 8 * words.len() as u64);
                continue;
            };
            (at, searched) = (at + 8 * (index as u64 + 1), searched + 8 * (index as u64 + 1));
            let size = copy.word(at - 16);
            if size >= 8 && size.is_multiple_of(8) && size < range.end - range.start {
                let found =
                    Page::read(copy, at - 16).into_iter().find(|page| page.is_plausible(process));
                pages.extend(found.map(|page| (page.start, page)));
            }
        }
    }
    pages.into_values().collect()
}

/// Up to 2.1.2 a record does not say where its page is. That follows from its place in a segment's header,
/// and from a small offset, of which releases have had several.
fn pages_of_old_segments(
    process: &Process<'_>,
    copy: &mut HeapCopy<'_>,
    range: &Range<u64>,
) -> Vec<Page> {
    const RECORD_BYTES: u64 = 80;
    const OFFSETS: [fn(u64) -> u64; 4] = [
        |_| 0,
        |size| if size <= 1024 { 128 } else { 0 },
        |size| if size <= 1024 { 384 } else { 0 },
        |size| {
            if size <= 64 {
                3 * size
            } else if size <= 512 {
                size
            } else {
                0
            }
        },
    ];
    let mut pages = Vec::new();
    for segment in (range.start.next_multiple_of(SEGMENT)..range.end).step_by(SEGMENT as usize) {
        // The first record is that of the header itself.
        let is_first = |&at: &u64| matches!(copy.array(at), [slices @ 1..=4, _, _, sizes] if sizes >> 32 == slices * SLICE);
        let Some(records) = (segment..segment + 1024).step_by(8).find(is_first) else { continue };
        let mut slice = 0;
        while slice < 2 * SEGMENT / SLICE {
            let [slices, counts, free, sizes, local, others] =
                copy.array(records + slice * RECORD_BYTES);
            if slices == 0 || slices >> 32 != 0 {
                break;
            }
            let (block_size, used) = ((sizes >> 32).min(slices * SLICE), sizes & 0xffff_ffff);
            let (start, capacity, reserved) =
                (segment + slice * SLICE, field(counts, 1), field(counts, 2));
            let page = Page {
                start,
                block_size,
                used,
                capacity,
                reserved,
                free_lists: [free, local, others & !3],
            };
            pages.extend((block_size >= 8 && used > 0).then_some(page));
            slice += slices;
        }
    }
    let placed = |offset: fn(u64) -> u64| {
        let moved =
            pages.iter().map(|page| Page { start: page.start + offset(page.block_size), ..*page });
        moved.filter(|page| page.is_plausible(process)).collect::<Vec<_>>()
    };
    OFFSETS.into_iter().map(placed).max_by_key(Vec::len).unwrap_or_default()
}
