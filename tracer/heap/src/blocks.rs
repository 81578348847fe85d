//! The live blocks in order of address, at eight bytes each.

use std::ops::Range;

use rustc_hash::FxHashMap;

const SIZE_BITS: u32 = 19;
/// A block of this many words or more has its size in a table.
const LARGE: u64 = (1 << SIZE_BITS) - 1;
/// No process has an address of this many bits.
pub const ADDRESS_BITS: u32 = 48;
/// The index has an entry for each page of this size, in spans that end where blocks are this far apart.
const PAGE: u64 = 4096;
const SPAN_GAP: u64 = 4 << 20;

pub type BlockId = u32;

#[derive(Default)]
pub struct Blocks {
    packed: Vec<u64>,
    large: FxHashMap<u64, u64>,
    spans: Vec<Span>,
}

struct Span {
    range: Range<u64>,
    /// For each page, and one more, how many blocks begin before it. A span of one block has none of these.
    firsts: Vec<BlockId>,
    first: BlockId,
}

fn start_of(packed: u64) -> u64 {
    packed >> SIZE_BITS << 3
}

impl Blocks {
    #[inline]
    pub fn push(&mut self, start: u64, size: u64) {
        let words = (size / 8).min(LARGE);
        if words == LARGE {
            self.large.insert(start & !7, size);
        }
        self.packed.push(start >> 3 << SIZE_BITS | words);
    }

    pub fn len(&self) -> usize {
        self.packed.len()
    }

    pub fn truncate(&mut self, len: usize) {
        self.packed.truncate(len);
    }

    #[inline]
    fn unpack(large: &FxHashMap<u64, u64>, packed: u64) -> Range<u64> {
        let start = start_of(packed);
        match packed & LARGE {
            LARGE => start..start + large.get(&start).copied().unwrap_or(8 * LARGE),
            words => start..start + 8 * words,
        }
    }

    #[inline]
    pub fn range(&self, id: BlockId) -> Range<u64> {
        Self::unpack(&self.large, self.packed[id as usize])
    }

    #[inline]
    pub fn size(&self, id: BlockId) -> u64 {
        let range = self.range(id);
        range.end - range.start
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.packed.iter().map(|&packed| Self::unpack(&self.large, packed))
    }

    /// Call this after the last `push`. Of blocks that overlap, as in a heap that is torn or forged, the first stays.
    pub fn finish(&mut self) {
        self.packed.sort_unstable();
        let (large, mut end) = (&self.large, 0);
        self.packed.retain(|&packed| {
            let range = Self::unpack(large, packed);
            let is_apart = range.start >= end && !range.is_empty();
            end = if is_apart { range.end } else { end };
            is_apart
        });
        for id in 0..self.len() as BlockId {
            let block = self.range(id);
            let is_large = block.end - block.start >= SPAN_GAP;
            let is_near = |it: &&mut Span| {
                !is_large && !it.firsts.is_empty() && block.start - it.range.end < SPAN_GAP
            };
            let Some(span) = self.spans.last_mut().filter(is_near) else {
                self.spans.push(Span {
                    range: block,
                    firsts: if is_large { Vec::new() } else { vec![id] },
                    first: id,
                });
                continue;
            };
            span.firsts.resize(((block.start - span.range.start) / PAGE + 1) as usize, id);
            span.range.end = block.end;
        }
        let mut next = self.len() as BlockId;
        for span in self.spans.iter_mut().rev() {
            if !span.firsts.is_empty() {
                span.firsts.resize(((span.range.end - span.range.start) / PAGE + 2) as usize, next);
            }
            next = span.first;
        }
    }

    /// From the first block to the end of the last.
    pub fn extent(&self) -> Range<u64> {
        self.spans
            .first()
            .zip(self.spans.last())
            .map_or(0..0, |(first, last)| first.range.start..last.range.end)
    }

    /// The block that `addr` points into, and whether it points to its start.
    ///
    /// The last word of a block does not count, since glibc's own pointers to the next one point there.
    #[inline]
    pub fn find(&self, addr: u64) -> Option<(BlockId, bool)> {
        let span = self.spans.get(self.spans.partition_point(|it| it.range.end <= addr))?;
        let page = (addr.checked_sub(span.range.start)? / PAGE) as usize;
        let id = match span.firsts.get(page..page + 2) {
            Some(&[from, to]) => {
                let in_page = &self.packed[from as usize..to as usize];
                (from + in_page.partition_point(|&it| start_of(it) <= addr) as BlockId)
                    .checked_sub(1)?
            }
            _ => span.first,
        };
        let block = self.range(id);
        (addr == block.start || addr + 8 < block.end).then_some((id, addr == block.start))
    }

    /// `ids` must be in order. Afterwards the blocks can only be added up.
    pub fn remove(&mut self, ids: &[BlockId]) {
        let (mut ids, mut id) = (ids.iter().peekable(), 0);
        self.packed.retain(|_| {
            id += 1;
            ids.next_if_eq(&&(id - 1)).is_none()
        });
        self.spans.clear();
    }

    pub fn sizes(&self) -> Vec<(u64, u64, u64)> {
        let mut sums = [(0, 0); 64];
        for size in self.iter().map(|it| it.end - it.start) {
            let (blocks, bytes) = &mut sums[size.next_power_of_two().ilog2() as usize];
            (*blocks, *bytes) = (*blocks + 1, *bytes + size);
        }
        (0..)
            .zip(sums)
            .filter(|(_, it)| it.0 > 0)
            .map(|(power, (blocks, bytes))| (1 << power, blocks, bytes))
            .collect()
    }
}
