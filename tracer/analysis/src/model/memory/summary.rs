//! An address space as the [summary Records](tracer_record::RegionSummary) of a dump, and back.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_record::{MemorySummary, MmapSummary, Nanos, RegionSummary, SpanSummary, Tid};

use super::image::Image;
use super::region::{Origin, Purpose, Region, len};
use super::space::Marks;
use super::{Memory, roles};
use crate::model::role::Role;
use crate::model::thread::{ImageKey, Process, Thread};

const MAIN_STACK: &str = "main-stack";
const VDSO: &str = "vdso";

impl Memory {
    pub fn arena_of(&self, thread: &Thread) -> Option<u32> {
        self.threads[thread.key].arena
    }

    pub fn restore_arena(&mut self, thread: &Thread, arena: Option<u32>) {
        self.threads[thread.key].arena = arena;
    }

    /// Lowest first.
    pub fn summarize_regions(&self, process: &Process) -> Vec<RegionSummary> {
        let mut regions = Vec::new();
        let mut indices = FxHashMap::default();
        for (range, span) in self.images[process.image.get()].space.spans() {
            let index = *indices.entry(Rc::as_ptr(&span.region)).or_insert_with(|| {
                regions.push(self.summarize_region(process, &span.region));
                regions.len() - 1
            });
            let flags = span.marks.flags();
            regions[index].spans.push(SpanSummary { range: range.clone(), prot: span.prot, flags });
        }
        regions
    }

    fn summarize_region(&self, process: &Process, region: &Rc<Region>) -> RegionSummary {
        // The tid of a thread that has gone may be another's by now.
        let is_present =
            |thread: &Thread| thread.pid == process.pid && self.threads.contains_key(thread.key);
        let mut out = RegionSummary {
            kind: region.role().name().into(),
            block: region.block.clone(),
            guard: region.guard.clone(),
            ..RegionSummary::default()
        };
        if let Some(owner) = region.owner.as_ref().filter(|owner| is_present(owner)) {
            let own = &self.threads[owner.key];
            out.owner = Some(owner.tid());
            out.is_in_use =
                own.stack.iter().chain(&own.alt_stack).any(|used| Rc::ptr_eq(used, region));
        }
        match &region.purpose {
            Purpose::Anon(Some(origin)) if is_present(&origin.creator) => {
                let &Origin { at_call, bytes, map_stack, inaccessible, foreign, .. } = origin;
                let tid = origin.creator.tid();
                out.mmap =
                    Some(MmapSummary { tid, at_call, bytes, map_stack, inaccessible, foreign });
            }
            &Purpose::Stack { reused, tls } => {
                out.reused = reused;
                out.tls = tls;
            }
            Purpose::MainStack => out.kind = MAIN_STACK.into(),
            Purpose::Vdso => out.kind = VDSO.into(),
            Purpose::AltStack { host } => out.is_nested = host.is_some(),
            &Purpose::Arena { number, is_first_heap } => out.arena = Some((number, is_first_heap)),
            Purpose::Recognised { name, .. } => out.name = name.to_vec(),
            Purpose::File { path, inode, .. } => {
                out.name = path.to_vec();
                out.inode = *inode;
            }
            Purpose::Anon(_)
            | Purpose::FiberStack { .. }
            | Purpose::SpawnStack
            | Purpose::Heap
            | Purpose::Tls => {}
        }
        out
    }

    pub fn restore_region(
        &mut self,
        ts: Nanos,
        image: ImageKey,
        summary: &RegionSummary,
        thread: impl Fn(Tid) -> Option<Rc<Thread>>,
    ) {
        let image = &mut self.images[image];
        let purpose = restore_purpose(image, summary, &thread).unwrap_or(Purpose::Anon(None));
        let owner = summary.owner.and_then(&thread);
        let region =
            Region::guarded(purpose, summary.block.clone(), summary.guard.clone(), owner.as_ref());
        for SpanSummary { range, prot, flags } in &summary.spans {
            image.space.map(ts, range.clone(), *prot, region.clone());
            image.space.edit(range.clone(), |span| span.marks = Marks::from_flags(*flags));
        }
        image.space.peak.totals = image.space.totals;
        image.space.note(&region);
        if region.role() == Role::Arena {
            image.arena_heap_bytes = Some(len(&region.block));
        }
        if let Some(owner) = owner.filter(|_| summary.is_in_use) {
            let own = &mut self.threads[owner.key];
            match region.role() {
                Role::AltStack => own.alt_stack = Some(region),
                _ => own.stack = Some(region),
            }
        }
    }
}

impl Image {
    pub fn summarize(&self) -> MemorySummary {
        let Self { brk, arenas, arena_heaps, stack_limit, is_complete, is_from_exec, .. } = *self;
        let main_stack = self.main_stack.clone();
        MemorySummary {
            brk,
            arenas,
            arena_heaps,
            stack_limit,
            main_stack,
            is_complete,
            is_from_exec,
        }
    }

    pub fn restore(&mut self, summary: &MemorySummary) {
        self.brk = summary.brk;
        self.arenas = summary.arenas;
        self.arena_heaps = summary.arena_heaps;
        self.stack_limit = summary.stack_limit;
        self.main_stack = summary.main_stack.clone();
        self.is_complete = summary.is_complete;
        self.is_from_exec = summary.is_from_exec;
    }
}

/// `None` for a kind that this build does not know.
fn restore_purpose(
    image: &Image,
    summary: &RegionSummary,
    thread: impl Fn(Tid) -> Option<Rc<Thread>>,
) -> Option<Purpose> {
    let role = match summary.kind.as_str() {
        MAIN_STACK => return Some(Purpose::MainStack),
        VDSO => return Some(Purpose::Vdso),
        kind => *Role::ALL.iter().find(|role| role.name() == kind)?,
    };
    let name: Rc<[u8]> = summary.name[..].into();
    Some(match role {
        Role::Anon => {
            let &MmapSummary { tid, at_call, bytes, map_stack, inaccessible, foreign } =
                summary.mmap.as_ref()?;
            let creator = thread(tid)?;
            let at_call = at_call.min(creator.calls());
            Purpose::Anon(Some(Origin {
                creator,
                at_call,
                bytes,
                map_stack,
                inaccessible,
                foreign,
            }))
        }
        Role::Stack => Purpose::Stack { reused: summary.reused, tls: summary.tls },
        Role::AltStack => {
            Purpose::AltStack { host: summary.is_nested.then(|| host_of(image, summary)) }
        }
        Role::FiberStack => Purpose::FiberStack { seen_on: Default::default() },
        Role::SpawnStack => Purpose::SpawnStack,
        Role::Arena => {
            let (number, is_first_heap) = summary.arena?;
            Purpose::Arena { number, is_first_heap }
        }
        Role::Heap => Purpose::Heap,
        Role::Tls => Purpose::Tls,
        Role::Code | Role::File => {
            Purpose::File { path: name, inode: summary.inode, is_code: role == Role::Code }
        }
        _ => roles::rule_for(role).map(|_| Purpose::Recognised { role, name })?,
    })
}

/// The host of a nested alt-stack lies around it, and so has come already unless they begin together.
fn host_of(image: &Image, nested: &RegionSummary) -> Rc<Region> {
    match image.space.region_at(nested.block.start.wrapping_sub(1)) {
        Some(below) if below.block.end >= nested.block.end => below.clone(),
        _ => Region::new(Purpose::Anon(None), nested.block.clone(), None),
    }
}

impl Marks {
    fn flags(self) -> u32 {
        let flag = |is_set: bool, flag: u32| if is_set { flag } else { 0 };
        flag(self.guard, SpanSummary::GUARD)
            | flag(self.cached, SpanSummary::CACHED)
            | flag(self.dont_fork, SpanSummary::DONT_FORK)
            | flag(self.grows_down, SpanSummary::GROWS_DOWN)
    }

    fn from_flags(flags: u32) -> Self {
        Self {
            guard: flags & SpanSummary::GUARD != 0,
            cached: flags & SpanSummary::CACHED != 0,
            dont_fork: flags & SpanSummary::DONT_FORK != 0,
            grows_down: flags & SpanSummary::GROWS_DOWN != 0,
        }
    }
}
