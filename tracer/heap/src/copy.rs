//! The process's memory, a window at a time.
//!
//! A small heap is copied at once, which leaves it least time to change. A large one is read twice instead,
//! since a copy would double the machine's need for memory.

use std::ops::Range;

use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use crate::{Memory, Process};

const WINDOW: u64 = 64 << 10;
const WORDS: usize = WINDOW as usize / 8;
const MAX_WHOLE_COPY: usize = (96 << 20) / WINDOW as usize;
const ROLLING_WINDOWS: usize = 128;
static ZEROS: [u64; WORDS] = [0; WORDS];

pub struct HeapCopy<'a> {
    memory: &'a dyn Memory,
    resident: &'a [Range<u64>],
    /// The resident bytes below each of those ranges.
    below: Vec<u64>,
    /// Each window's address and words.
    windows: Vec<(u64, Vec<u64>)>,
    indices: FxHashMap<u64, usize>,
    is_whole: bool,
    latest: usize,
    next_to_go: usize,
}

impl<'a> HeapCopy<'a> {
    pub fn new(process: &'a Process<'_>) -> Self {
        let resident = &process.resident[..];
        let sums = resident
            .iter()
            .scan(0, |sum, range| Some(std::mem::replace(sum, *sum + range.end - range.start)));
        let mut copy = Self {
            memory: process.memory,
            resident,
            below: sums.collect(),
            windows: Vec::new(),
            indices: FxHashMap::default(),
            is_whole: false,
            latest: 0,
            next_to_go: 0,
        };
        let mut all: Vec<u64> = Vec::new();
        for start in resident
            .iter()
            .flat_map(|it| (it.start - it.start % WINDOW..it.end).step_by(WINDOW as usize))
        {
            all.extend((all.last() != Some(&start)).then_some(start));
            if all.len() > MAX_WHOLE_COPY {
                return copy;
            }
        }
        copy.is_whole = true;
        all.into_iter().for_each(|start| copy.load(start));
        copy
    }

    /// The resident parts of `range`.
    pub fn resident_in(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + use<'a> {
        let from = &self.resident[self.resident.partition_point(|it| it.end <= range.start)..];
        let parts = from.iter().map(move |it| it.start.max(range.start)..it.end.min(range.end));
        parts.take_while(|it| !it.is_empty())
    }

    pub fn resident_bytes(&self, range: Range<u64>) -> u64 {
        let below = |addr: u64| {
            let last = self.resident.partition_point(|it| it.start < addr).checked_sub(1);
            last.map_or(0, |at| {
                self.below[at] + addr.min(self.resident[at].end) - self.resident[at].start
            })
        };
        below(range.end).saturating_sub(below(range.start))
    }

    fn load(&mut self, start: u64) {
        if self.is_whole || self.windows.len() < ROLLING_WINDOWS {
            self.latest = self.windows.len();
            self.windows.push((start, vec![0; WORDS]));
        } else {
            (self.latest, self.next_to_go) =
                (self.next_to_go, (self.next_to_go + 1) % ROLLING_WINDOWS);
            let (old, words) = &mut self.windows[self.latest];
            self.indices.remove(&std::mem::replace(old, start));
            words.fill(0);
        }
        self.indices.insert(start, self.latest);
        for part in self.resident_in(start..start + WINDOW) {
            let bytes = self.windows[self.latest].1.as_mut_bytes();
            self.memory.read(
                part.start,
                &mut bytes[(part.start - start) as usize..(part.end - start) as usize],
            );
        }
    }

    /// The words from `addr` to the end of its window, of which there is at least one. Those that are not resident are zero.
    #[inline]
    pub fn words(&mut self, addr: u64) -> &[u64] {
        let (start, at) = (addr - addr % WINDOW, (addr % WINDOW / 8) as usize);
        if self.windows.get(self.latest).is_none_or(|it| it.0 != start) {
            match self.indices.get(&start) {
                Some(&index) => self.latest = index,
                None if self.resident_bytes(start..start.saturating_add(WINDOW)) == 0 => {
                    return &ZEROS[at..];
                }
                None => self.load(start),
            }
        }
        &self.windows[self.latest].1[at..]
    }

    #[inline]
    pub fn word(&mut self, addr: u64) -> u64 {
        self.words(addr)[0]
    }

    pub fn array<const N: usize>(&mut self, addr: u64) -> [u64; N] {
        std::array::from_fn(|index| self.word(addr.wrapping_add(8 * index as u64)))
    }

    /// Gives `see` the words of `range` in runs, each with its address. It may leave out those that are not resident.
    #[inline]
    pub fn scan(&mut self, range: Range<u64>, mut see: impl FnMut(u64, &[u64])) {
        let mut part = |copy: &mut Self, Range { mut start, end }: Range<u64>| {
            while start + 8 <= end {
                let words = copy.words(start);
                let words = &words[..words.len().min(((end - start) / 8) as usize)];
                see(start, words);
                start += 8 * words.len() as u64;
            }
        };
        if range.end.saturating_sub(range.start) <= WINDOW {
            part(self, range);
        } else {
            self.resident_in(range).for_each(|it| part(self, it));
        }
    }
}
