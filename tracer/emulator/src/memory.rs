//! The private copy of memory that a run works on. Each page is fetched when it is first touched.

use std::collections::hash_map::Entry;
use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use super::run::Stop;

const PAGE: usize = 4096;
const MAX_PAGES: usize = 1024;

/// No process has these addresses. They read as zeros, and hold a run's own stack and allocations.
const SCRATCH: std::ops::Range<u64> = 0x4000_0000_0000_0000..0x4000_0001_0000_0000;

pub fn is_scratch(addr: u64) -> bool {
    SCRATCH.contains(&addr)
}

/// What is copied from: a process, or the image of a file.
pub trait Memory {
    /// Copies the memory at `addr`, and says whether all of `bytes` could be filled.
    fn read(&self, addr: u64, bytes: &mut [u8]) -> bool;

    fn word(&self, addr: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.read(addr, &mut word).then_some(u64::from_le_bytes(word))
    }

    fn words<const N: usize>(&self, addr: u64) -> Option<[u64; N]>
    where
        Self: Sized,
    {
        let mut words = [0; N];
        self.read(addr, zerocopy::IntoBytes::as_mut_bytes(&mut words[..])).then_some(words)
    }
}

/// Up to `count` words from `addr` on: as many of them as can be read.
pub fn readable_words(memory: &dyn Memory, addr: u64, count: u64) -> Vec<u64> {
    const PAGE: u64 = tracer_record::SMALLEST_PAGE;
    let mut words = Vec::new();
    while (words.len() as u64) < count {
        let at = (addr & !7).wrapping_add(8 * words.len() as u64);
        let mut piece =
            vec![0u64; (count - words.len() as u64).min((PAGE - at % PAGE) / 8) as usize];
        if !memory.read(at, zerocopy::IntoBytes::as_mut_bytes(&mut piece[..])) {
            break;
        }
        words.append(&mut piece);
    }
    words
}

/// The file is `/proc/PID/mem`.
impl Memory for File {
    fn read(&self, addr: u64, bytes: &mut [u8]) -> bool {
        self.read_exact_at(bytes, addr).is_ok()
    }
}

/// A read or a write that an instruction has made.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub addr: u64,
    pub width: usize,
    pub value: Option<u128>,
    pub is_write: bool,
}

pub struct Sandbox<'a> {
    original: &'a dyn Memory,
    pages: FxHashMap<u64, Box<Page>>,
    allocated: u64,
    /// The reads and writes of the latest instruction.
    pub accesses: Vec<Access>,
}

struct Page {
    bytes: [u8; PAGE],
    is_unknown: [bool; PAGE],
}

impl<'a> Sandbox<'a> {
    pub fn new(original: &'a dyn Memory) -> Self {
        Self { original, pages: FxHashMap::default(), allocated: 0, accesses: Vec::new() }
    }

    /// Zeroed scratch memory, aligned for anything that is likely to be asked for.
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Stop> {
        const ALIGNMENT: u64 = 128;
        let start = SCRATCH.start + self.allocated;
        if bytes > SCRATCH.end - start {
            return Err(Stop::OutOfBudget);
        }
        self.allocated += bytes.next_multiple_of(ALIGNMENT);
        Ok(start)
    }

    /// Loads `width` bytes, which are at most 16. The value is `None` if any of them is unknown.
    #[inline]
    pub fn load(&mut self, addr: u64, width: usize) -> Result<Option<u128>, Stop> {
        let (mut bytes, mut is_known) = ([0; 16], true);
        self.each_piece(addr, width, |page, within, part| {
            bytes[part].copy_from_slice(&page.bytes[within.clone()]);
            is_known &= !page.is_unknown[within].contains(&true);
        })?;
        let value = is_known.then_some(u128::from_le_bytes(bytes));
        self.accesses.push(Access { addr, width, value, is_write: false });
        Ok(value)
    }

    #[inline]
    pub fn store(&mut self, addr: u64, width: usize, value: Option<u128>) -> Result<(), Stop> {
        let bytes = value.unwrap_or(0).to_le_bytes();
        self.each_piece(addr, width, |page, within, part| {
            page.bytes[within.clone()].copy_from_slice(&bytes[part]);
            page.is_unknown[within].fill(value.is_none());
        })?;
        self.accesses.push(Access { addr, width, value, is_write: true });
        Ok(())
    }

    pub fn load_word(&mut self, addr: u64) -> Result<Option<u64>, Stop> {
        Ok(self.load(addr, 8)?.map(|word| word as u64))
    }

    pub fn store_word(&mut self, addr: u64, word: u64) -> Result<(), Stop> {
        self.store(addr, 8, Some(word.into()))
    }

    /// Loads `len` bytes, with `None` for each that is unknown.
    pub fn load_bytes(&mut self, addr: u64, len: usize) -> Result<Vec<Option<u8>>, Stop> {
        let mut bytes = Vec::new();
        self.each_piece(addr, len, |page, within, _| {
            bytes.extend(within.map(|at| (!page.is_unknown[at]).then_some(page.bytes[at])));
        })?;
        Ok(bytes)
    }

    pub fn store_bytes(&mut self, addr: u64, bytes: &[Option<u8>]) -> Result<(), Stop> {
        self.each_piece(addr, bytes.len(), |page, within, part| {
            for (at, byte) in within.zip(&bytes[part]) {
                page.bytes[at] = byte.unwrap_or(0);
                page.is_unknown[at] = byte.is_none();
            }
        })
    }

    /// Calls `visit` for each page of a range, with the piece's place in the page and in the range.
    #[inline]
    fn each_piece(
        &mut self,
        addr: u64,
        len: usize,
        mut visit: impl FnMut(&mut Page, std::ops::Range<usize>, std::ops::Range<usize>),
    ) -> Result<(), Stop> {
        let mut done = 0;
        while done < len {
            let at = addr.wrapping_add(done as u64);
            let offset = at as usize % PAGE;
            let piece = (len - done).min(PAGE - offset);
            visit(self.page(at - offset as u64)?, offset..offset + piece, done..done + piece);
            done += piece;
        }
        Ok(())
    }

    #[inline]
    fn page(&mut self, start: u64) -> Result<&mut Page, Stop> {
        let is_full = self.pages.len() >= MAX_PAGES;
        match self.pages.entry(start) {
            Entry::Occupied(page) => Ok(page.into_mut()),
            Entry::Vacant(_) if is_full => Err(Stop::OutOfBudget),
            Entry::Vacant(place) => {
                let mut page = Box::new(Page { bytes: [0; PAGE], is_unknown: [false; PAGE] });
                if !is_scratch(start) && !self.original.read(start, &mut page.bytes) {
                    return Err(Stop::Fault);
                }
                Ok(place.insert(page))
            }
        }
    }
}
