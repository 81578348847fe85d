//! The pointers into the heap from outside it.

use std::ops::Range;

use tracer_record::Tid;

use crate::allocators::Heaps;
use crate::blocks::BlockId;
use crate::copy::HeapCopy;
use crate::{AreaKind, Process};

const MAX_POINTERS: usize = 1 << 22;
/// A function may use this much below its stack pointer.
const RED_ZONE: u64 = 128;
/// Where glibc keeps a thread's id, from its thread pointer.
const TID_OFFSET: u64 = 0x2d0;

/// In order of precedence. A thread that borrows from a static does not own it, and stacks have stale pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Root {
    Statics,
    /// By the address of their vtable.
    Tasks(u64),
    /// With the address at which they begin.
    ThreadLocals(Tid, u64),
    Stack(Tid),
    Elsewhere,
}

impl Root {
    /// Roots of one rank share what they all reach.
    pub fn rank(self) -> u8 {
        match self {
            Self::Statics => 0,
            Self::Tasks(_) => 1,
            Self::ThreadLocals(..) => 2,
            Self::Stack(_) => 3,
            Self::Elsewhere => 4,
        }
    }
}

#[derive(Clone, Copy)]
pub struct RootPointer {
    pub root: Root,
    /// Where it lies. A task is a root with no pointer, and has its own address here.
    pub slot: u64,
    pub target: BlockId,
    pub is_to_start: bool,
}

#[derive(Default)]
pub struct Roots {
    pub pointers: Vec<RootPointer>,
    pub outside_bytes: u64,
    /// The blocks in which jemalloc keeps its threads' caches.
    pub thread_caches: Vec<BlockId>,
}

impl Roots {
    pub fn find(process: &Process<'_>, heaps: &Heaps, copy: &mut HeapCopy<'_>) -> Self {
        let (mut roots, mut threads) = (Self::default(), process.threads.clone());
        threads.sort_by_key(|thread| thread.sp);
        for area in &process.areas {
            for Range { start, end } in heaps.unclaimed(&area.range) {
                let thread = threads
                    .get(threads.partition_point(|it| it.sp < start))
                    .filter(|it| it.sp < end);
                let (root, start) = match (thread, area.kind) {
                    (Some(it), _) if it.is_asleep => {
                        (Root::Stack(it.tid), start.max(it.sp.saturating_sub(RED_ZONE) & !7))
                    }
                    (Some(it), _) => (Root::Stack(it.tid), start),
                    (_, AreaKind::Statics) => (Root::Statics, start),
                    _ => (Root::Elsewhere, start),
                };
                if matches!(root, Root::Elsewhere) {
                    roots.outside_bytes += copy.resident_bytes(start..end);
                }
                roots.scan(process, heaps, copy, root, start..end);
            }
        }
        roots
    }

    fn scan(
        &mut self,
        process: &Process<'_>,
        heaps: &Heaps,
        copy: &mut HeapCopy<'_>,
        root: Root,
        range: Range<u64>,
    ) {
        let (first, extent, mut own_addresses) =
            (self.pointers.len(), heaps.blocks.extent(), Vec::new());
        copy.scan(range, |addr, words| {
            for (slot, &word) in (addr..).step_by(8).zip(words) {
                if word == slot && own_addresses.len() < MAX_POINTERS {
                    own_addresses.push(slot);
                } else if extent.contains(&word) && self.pointers.len() < MAX_POINTERS {
                    let found = heaps.blocks.find(word);
                    self.pointers.extend(found.map(|(target, is_to_start)| RootPointer {
                        root,
                        slot,
                        target,
                        is_to_start,
                    }));
                }
            }
        });
        // On x86-64 a thread's descriptor begins with its own address, twice, and its thread-locals lie just below.
        for descriptor in own_addresses.into_iter().filter(|addr| addr.is_multiple_of(64)) {
            if copy.word(descriptor + 16) == descriptor {
                let tid = if let Root::Stack(tid) = root {
                    tid
                } else {
                    copy.word(descriptor + TID_OFFSET) as Tid
                };
                let (start, pointers) = (
                    descriptor.saturating_sub(process.thread_local_bytes),
                    &mut self.pointers[first..],
                );
                let within = pointers.partition_point(|it| it.slot < start)
                    ..pointers.partition_point(|it| it.slot < descriptor);
                if process.threads.iter().any(|it| it.tid == tid) {
                    pointers[within]
                        .iter_mut()
                        .for_each(|it| it.root = Root::ThreadLocals(tid, start));
                }
            }
        }
        self.thread_caches.extend(thread_caches(&self.pointers[first..]));
        // An outer frame is more likely to own what an inner one borrows.
        if matches!(root, Root::Stack(_)) {
            self.pointers[first..].reverse();
        }
    }
}

/// jemalloc keeps a thread's cache in one block, into which a thread-local has a pointer for each size.
fn thread_caches(pointers: &[RootPointer]) -> impl Iterator<Item = BlockId> {
    const SIZES: usize = 16;
    let runs = pointers.chunk_by(|one, next| one.target == next.target && !next.is_to_start);
    runs.filter(|run| run.len() >= SIZES && run[0].root != Root::Statics).map(|run| run[0].target)
}
