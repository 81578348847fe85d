//! An address space as Records, and back.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::region::{Origin, Purpose, Region};
use super::{Memory, ThreadMemory};
use crate::model::Thread;
use crate::record::{Nanos, Recalled, RecalledPurpose, RecalledRegion, RecalledSpan, Tid};

impl Memory {
    pub fn checkpoint(&self, is_new: bool) -> Recalled {
        let Self { brk, arenas, arena_heaps, stack_limit, is_whole, .. } = *self;
        let main_stack = self.main_stack.clone();
        Recalled::Image { brk, arenas, arena_heaps, stack_limit, main_stack, is_whole, is_new }
    }

    /// Lowest first. `memory_of` answers for the threads that are still there.
    pub fn regions<'a>(
        &self,
        memory_of: impl Fn(&Rc<Thread>) -> Option<&'a ThreadMemory>,
    ) -> Vec<RecalledRegion> {
        let (mut regions, mut indices) = (Vec::new(), FxHashMap::default());
        for (range, span) in self.space.spans() {
            let index = *indices.entry(Rc::as_ptr(&span.region)).or_insert_with(|| {
                regions.push(describe(&span.region, &memory_of));
                regions.len() - 1
            });
            let (range, prot, fenced, cached) =
                (range.clone(), span.prot, span.fenced, span.cached);
            regions[index].spans.push(RecalledSpan { range, prot, fenced, cached });
        }
        regions
    }

    /// Takes up what [`Self::checkpoint`] gave.
    pub fn recall(&mut self, image: &Recalled) {
        if let &Recalled::Image {
            brk,
            arenas,
            arena_heaps,
            stack_limit,
            is_whole,
            ref main_stack,
            ..
        } = image
        {
            (self.brk, self.arenas, self.arena_heaps) = (brk, arenas, arena_heaps);
            (self.stack_limit, self.is_whole) = (stack_limit, is_whole);
            self.main_stack = main_stack.clone();
        }
    }

    pub fn recall_region(
        &mut self,
        ts: Nanos,
        recalled: &RecalledRegion,
        thread: impl Fn(Tid) -> Option<Rc<Thread>>,
    ) -> Rc<Region> {
        let RecalledRegion { purpose, block, guard, owner, spans, .. } = recalled;
        let purpose = match *purpose {
            RecalledPurpose::Anon => Purpose::Anon(None),
            RecalledPurpose::Pending {
                creator,
                at_call,
                bytes,
                map_stack,
                inaccessible,
                foreign,
            } => Purpose::Anon(thread(creator).map(|creator| {
                let at_call = at_call.min(creator.calls.get());
                Origin { creator, at_call, bytes, map_stack, inaccessible, foreign }
            })),
            RecalledPurpose::Stack { reused, tls } => Purpose::Stack { reused, tls },
            RecalledPurpose::MainStack => Purpose::MainStack,
            RecalledPurpose::AltStack { is_carved_out } => {
                // Its host lies around it, and so has come already unless they begin together.
                let around = self.space.region_at(block.start.wrapping_sub(1));
                let host = around.filter(|host| host.block.end >= block.end).cloned();
                let unknown = || Region::new(Purpose::Anon(None), block.clone(), None);
                Purpose::AltStack { host: is_carved_out.then(|| host.unwrap_or_else(unknown)) }
            }
            RecalledPurpose::FiberStack => Purpose::FiberStack { seen_on: Default::default() },
            RecalledPurpose::SpawnStack => Purpose::SpawnStack,
            RecalledPurpose::Arena { number, is_first_heap } => {
                Purpose::Arena { number, is_first_heap }
            }
            RecalledPurpose::Heap => Purpose::Heap,
            RecalledPurpose::MallocBlock => Purpose::MallocBlock,
            RecalledPurpose::Allocator { ref name } => Purpose::Allocator { name: name[..].into() },
            RecalledPurpose::Tls => Purpose::Tls,
            RecalledPurpose::File { ref path, inode, is_code } => {
                Purpose::File { path: path[..].into(), inode, is_code }
            }
            RecalledPurpose::Vdso => Purpose::Vdso,
        };
        let owner = owner.and_then(thread);
        let region = Region::guarded(purpose, block.clone(), guard.clone(), owner.as_ref());
        for &RecalledSpan { ref range, prot, fenced, cached } in spans {
            self.space.map(ts, range.clone(), prot, region.clone());
            self.space.edit(range.clone(), |span| (span.fenced, span.cached) = (fenced, cached));
        }
        self.space.peak.tally = self.space.tally;
        self.space.note(&region);
        region
    }
}

fn describe<'a>(
    region: &Rc<Region>,
    memory_of: impl Fn(&Rc<Thread>) -> Option<&'a ThreadMemory>,
) -> RecalledRegion {
    let purpose = match region.purpose {
        Purpose::Anon(Some(Origin {
            ref creator,
            at_call,
            bytes,
            map_stack,
            inaccessible,
            foreign,
        })) if memory_of(creator).is_some() => RecalledPurpose::Pending {
            creator: creator.tid(),
            at_call,
            bytes,
            map_stack,
            inaccessible,
            foreign,
        },
        Purpose::Anon(_) => RecalledPurpose::Anon,
        Purpose::Stack { reused, tls } => RecalledPurpose::Stack { reused, tls },
        Purpose::MainStack => RecalledPurpose::MainStack,
        Purpose::AltStack { ref host } => {
            RecalledPurpose::AltStack { is_carved_out: host.is_some() }
        }
        Purpose::FiberStack { .. } => RecalledPurpose::FiberStack,
        Purpose::SpawnStack => RecalledPurpose::SpawnStack,
        Purpose::Arena { number, is_first_heap } => {
            RecalledPurpose::Arena { number, is_first_heap }
        }
        Purpose::Heap => RecalledPurpose::Heap,
        Purpose::MallocBlock => RecalledPurpose::MallocBlock,
        Purpose::Allocator { ref name } => RecalledPurpose::Allocator { name: name.to_vec() },
        Purpose::Tls => RecalledPurpose::Tls,
        Purpose::File { ref path, inode, is_code } => {
            RecalledPurpose::File { path: path.to_vec(), inode, is_code }
        }
        Purpose::Vdso => RecalledPurpose::Vdso,
    };
    // The tid of an owner that has gone may be another thread's by now.
    let owner = region.owner.as_ref().and_then(|owner| Some((owner.tid(), memory_of(owner)?)));
    let is_in_use = owner.is_some_and(|(_, own)| {
        [&own.stack, &own.alt_stack].into_iter().flatten().any(|used| Rc::ptr_eq(used, region))
    });
    RecalledRegion {
        purpose,
        block: region.block.clone(),
        guard: region.guard.clone(),
        owner: owner.map(|(tid, _)| tid),
        is_in_use,
        spans: Vec::new(),
    }
}
