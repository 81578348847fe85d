//! What a call does to the address space. The model and the symbolizer both go by this.
//!
//! An unmap counts from its entry, and all else from its exit. In between, another CPU may already
//! have been given the same addresses, and this is the order in which that is safe.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};
use tracer_record::{Prot, Snippets, Sysno};

use super::nr;
use crate::abi::Platform;

/// The most ranges of a `process_madvise` that are captured.
pub const MAX_RANGES: u16 = 512;

pub enum Change<'a> {
    Map(Mapping<'a>),
    Unmap(Range<u64>),
    Remap {
        from: Range<u64>,
        to: Range<u64>,
        keeps_source: bool,
    },
    Protect {
        range: Range<u64>,
        prot: Prot,
    },
    Advise {
        ranges: SmallVec<[Range<u64>; 1]>,
        advice: i32,
    },
    /// The heap now ends here.
    Break(u64),
    /// System V shared memory. The call does not say how long it is, so `end` may be unknown.
    Attach {
        start: u64,
        end: Option<u64>,
        prot: Prot,
    },
    /// Unmaps the System V shared memory that begins here, if any does.
    Detach(u64),
}

pub struct Mapping<'a> {
    pub range: Range<u64>,
    pub prot: Prot,
    pub flags: i32,
    /// The address and length that were asked for.
    pub hint: u64,
    pub bytes: u64,
    pub file: Option<MappedFile<'a>>,
}

#[derive(Clone, Copy)]
pub struct MappedFile<'a> {
    /// The path is empty, and `inode` zero, if the descriptor could not be read.
    pub path: &'a [u8],
    pub inode: u64,
    pub offset: u64,
}

impl Mapping<'_> {
    pub fn has(&self, flag: i32) -> bool {
        self.flags & flag != 0
    }
}

impl<'a> Change<'a> {
    #[inline]
    pub fn at_entry(platform: Platform, nr: Sysno, [addr, len, ..]: [u64; 6]) -> Option<Self> {
        match nr {
            // The kernel refuses any other munmap, short of a sealed mapping or a full table.
            nr::MUNMAP => {
                let is_valid = addr.is_multiple_of(platform.page)
                    && addr.checked_add(len)? <= platform.abi.user_address_end;
                is_valid.then(|| Self::Unmap(platform.pages(addr, len)))
            }
            nr::SHMDT => Some(Self::Detach(addr)),
            _ => None,
        }
    }

    /// What a call that has succeeded with `result` has changed. `entry` and `exit` are what was
    /// captured then.
    pub fn at_exit(
        platform: Platform,
        nr: Sysno,
        args: [u64; 6],
        result: u64,
        entry: Snippets<'a>,
        exit: Snippets<'a>,
    ) -> Option<Self> {
        let [addr, len, third, fourth, ..] = args;
        let pages = |addr, len| platform.pages(addr, len);
        Some(match nr {
            nr::MMAP => Self::Map(mapping(platform, args, result, entry)),
            nr::MREMAP => Self::Remap {
                from: pages(addr, len),
                to: pages(result, third),
                keeps_source: fourth as i32 & libc::MREMAP_DONTUNMAP != 0,
            },
            nr::MPROTECT | nr::PKEY_MPROTECT => {
                Self::Protect { range: pages(addr, len), prot: Prot::from_bits(third) }
            }
            nr::MADVISE => {
                Self::Advise { ranges: smallvec![pages(addr, len)], advice: third as i32 }
            }
            nr::PROCESS_MADVISE => advice_to_self(platform, args, result, entry)?,
            nr::BRK => Self::Break(result),
            nr::SHMAT => {
                let has = |flag: i32| third as i32 & flag != 0;
                let write = if has(libc::SHM_RDONLY) { 0 } else { libc::PROT_WRITE };
                let execute = if has(libc::SHM_EXEC) { libc::PROT_EXEC } else { 0 };
                let prot = Prot::from_bits((libc::PROT_READ | write | execute) as u64);
                Self::Attach { start: result, end: exit.area_end(), prot }
            }
            _ => return None,
        })
    }

    /// The addresses at which whatever was mapped before is gone.
    pub fn replaced(&self) -> [Range<u64>; 2] {
        match self {
            Self::Map(Mapping { range, .. }) | Self::Unmap(range) => [range.clone(), 0..0],
            // A remap in place moves only the end.
            Self::Remap { from, to, .. } if from.start == to.start => {
                [from.end.min(to.end)..from.end.max(to.end), 0..0]
            }
            Self::Remap { from, to, .. } => [from.clone(), to.clone()],
            _ => [0..0, 0..0],
        }
    }
}

fn mapping(
    platform: Platform,
    [hint, bytes, prot, flags, fd, offset]: [u64; 6],
    start: u64,
    entry: Snippets<'_>,
) -> Mapping<'_> {
    let (flags, fd) = (flags as i32, fd as i32);
    let page = match flags >> libc::MAP_HUGE_SHIFT & libc::MAP_HUGE_MASK {
        _ if flags & libc::MAP_HUGETLB == 0 => platform.page,
        0 => platform.huge_page(),
        size_bits => 1 << size_bits,
    };
    let file = (flags & libc::MAP_ANONYMOUS == 0).then(|| MappedFile {
        path: entry.descriptor(fd).unwrap_or_default(),
        inode: entry.inode(fd).unwrap_or(0),
        offset,
    });
    let range = platform.pages(start, bytes.checked_next_multiple_of(page).unwrap_or(bytes));
    Mapping { range, prot: Prot::from_bits(prot), flags, hint, bytes, file }
}

/// The kernel takes only four kinds of advice about another process, and none of them changes what
/// is mapped. So any other that succeeds was about the caller's own memory.
fn advice_to_self<'a>(
    platform: Platform,
    [_, list, count, advice, ..]: [u64; 6],
    mut advised: u64,
    entry: Snippets<'_>,
) -> Option<Change<'a>> {
    let advice = advice as i32;
    if matches!(
        advice,
        libc::MADV_COLD | libc::MADV_PAGEOUT | libc::MADV_WILLNEED | libc::MADV_COLLAPSE
    ) {
        return None;
    }
    let mut ranges = SmallVec::new();
    for index in 0..count.min(MAX_RANGES.into()) {
        let Some([start, len]) = entry.read::<[u64; 2]>(list.wrapping_add(index * 16)) else {
            break;
        };
        // The result says how many bytes were advised before any range failed.
        let Some(rest) = advised.checked_sub(len) else { break };
        advised = rest;
        ranges.push(platform.pages(start, len));
    }
    Some(Change::Advise { ranges, advice })
}
