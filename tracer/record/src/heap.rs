//! A census of a process's heap. It has sizes, counts and addresses, and none of the heap's bytes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Tid;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeapCensus {
    /// Empty if no allocator's structures were found.
    pub arenas: Vec<HeapArena>,
    /// Resident anonymous memory that is in no arena and no stack.
    pub outside_bytes: u64,
    /// For each power of two that has any: that size, and the live blocks from half of it up to it, and their bytes.
    pub sizes: Vec<(u64, u64, u64)>,
    /// The largest first.
    pub owners: Vec<HeapOwner>,
    /// The heap is too large or too tangled for its owners to be worked out.
    pub lacks_owners: bool,
    /// The address space of jemalloc and mimalloc, which no call's shape gives away.
    pub areas: Vec<(Allocator, Range<u64>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Allocator {
    Glibc,
    Jemalloc,
    Mimalloc,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeapArena {
    pub allocator: Allocator,
    /// `None` for the blocks that glibc maps one by one.
    pub number: Option<u32>,
    pub resident_bytes: u64,
    /// Not all of these need be resident.
    pub live_bytes: u64,
    /// Resident, and in no live block.
    pub free_bytes: u64,
}

/// Some blocks that one pointer keeps alive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeapOwner {
    /// The same from one census to the next. Mostly it is the address of that pointer.
    pub id: u64,
    pub root: HeapRoot,
    /// The blocks between the root and the pointer: the size of each, and where in it the way goes on, if that is known.
    pub path: Vec<(u64, Option<u64>)>,
    /// Other roots reach these blocks too, or the first block of the path.
    pub is_shared: bool,
    pub collection: Option<Collection>,
    pub blocks: u64,
    pub bytes: u64,
    /// The most frequent size of its blocks, and how many have it.
    pub usual_block: (u64, u64),
    /// Some of the blocks that it had at the last census are no longer its.
    pub has_let_go: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HeapRoot {
    Static {
        addr: u64,
        name: Option<String>,
    },
    /// `offset` is from the start of the executable's thread-locals.
    ThreadLocal {
        tid: Tid,
        offset: u64,
        name: Option<String>,
    },
    Stack {
        tid: Tid,
        addr: u64,
    },
    Tasks {
        future: String,
    },
    /// A system library's data, or memory that the program has mapped itself.
    Elsewhere,
    /// No pointer to the blocks was found, in two censuses in a row.
    Nothing,
    /// More than one static leads there, and none by a short way.
    Several,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collection {
    pub kind: CollectionKind,
    pub len: u64,
    pub capacity: u64,
    /// Of its own buffer.
    pub bytes: u64,
    pub resident_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CollectionKind {
    /// Or a `String`.
    Vec,
    VecDeque,
    /// Or a `HashSet`.
    HashMap,
}

/// What some code has to do with an owner.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HeapSite {
    /// A watchpoint has caught it changing the owner's length.
    Adds,
    /// It has asked the allocator for a block of the owner's usual size.
    Allocates,
    /// Its frame has the root.
    Holds,
}

impl Allocator {
    pub fn name(self) -> &'static str {
        match self {
            Self::Glibc => "glibc",
            Self::Jemalloc => "jemalloc",
            Self::Mimalloc => "mimalloc",
        }
    }
}

impl HeapCensus {
    pub fn total(&self, figure: impl Fn(&HeapArena) -> u64) -> u64 {
        self.arenas.iter().map(figure).fold(0, u64::saturating_add)
    }

    /// The one that has most of the resident memory. A program that links one in still has glibc's too.
    pub fn allocator(&self) -> Option<Allocator> {
        let resident = |&of: &Allocator| {
            self.total(|it| if it.allocator == of { it.resident_bytes } else { 0 })
        };
        [Allocator::Glibc, Allocator::Jemalloc, Allocator::Mimalloc]
            .into_iter()
            .max_by_key(resident)
            .filter(|_| !self.arenas.is_empty())
    }
}
