//! One address space, and what the rules remember of it and of its threads.

use std::ops::Range;
use std::rc::Rc;

use tracer_record::{Access, Nanos};
use tracer_syscall::abi::Platform;

use super::region::{Place, Purpose, Region};
use super::roles::main_stack;
use super::space::AddressSpace;

/// What the threads of a process share, and a `vfork` child with them. An exec replaces it.
#[derive(Debug, Default)]
pub struct Image {
    pub space: AddressSpace,
    /// `RLIMIT_STACK`. `None` if there is none, or it is not known.
    pub stack_limit: Option<u64>,
    pub(super) brk: Option<u64>,
    pub(super) arenas: u32,
    pub(super) arena_heaps: u32,
    /// The size of its latest arena heap. All heaps of a process have the same.
    pub(super) arena_heap_bytes: Option<u64>,
    /// What the main stack has grown to, as far as we have seen.
    pub(super) main_stack: Option<Range<u64>>,
    /// False from a loss until the next survey: a gap may then be a mapping that we missed.
    pub(super) is_complete: bool,
    /// At some time a mapping may have been missing, so the peak may be too low.
    pub(super) has_had_gaps: bool,
    /// Its areas were listed by an exec, rather than by a survey.
    pub(super) is_from_exec: bool,
}

#[derive(Debug, Default)]
pub struct ThreadMemory {
    pub stack: Option<Rc<Region>>,
    pub alt_stack: Option<Rc<Region>>,
    /// The malloc arena that it was last seen to use.
    pub arena: Option<u32>,
    /// Where its stack pointer has been seen already, and so tells nothing new.
    pub known_stack: Range<u64>,
}

impl Image {
    pub fn new(platform: Platform) -> Self {
        let mut image = Self::default();
        image.space.platform = platform;
        image
    }

    /// The image that an exec puts in this one's place. It is empty until its areas are listed.
    pub fn after_exec(&self, brk: u64) -> Self {
        let stack_limit = self.stack_limit;
        Self {
            brk: Some(brk),
            stack_limit,
            is_complete: true,
            is_from_exec: true,
            ..Self::new(self.space.platform)
        }
    }

    pub fn forked(&self, ts: Nanos) -> Self {
        let (space, main_stack) = (self.space.forked(ts), self.main_stack.clone());
        Self { space, main_stack, has_had_gaps: false, is_from_exec: false, ..*self }
    }

    /// A call that changes memory may have been lost. Keeps only what such a call cannot have changed.
    pub fn forget(&mut self) {
        self.clear();
        self.is_complete = false;
        self.has_had_gaps = true;
    }

    /// A survey is about to list all of it again.
    pub fn begin_survey(&mut self, brk: Option<u64>) {
        self.clear();
        self.brk = brk;
        self.arenas = 0;
        self.arena_heaps = 0;
        self.is_complete = true;
        self.is_from_exec = false;
    }

    /// The same in a light trace, where that happens again and again, with gaps between.
    pub fn begin_remap(&mut self, brk: Option<u64>) {
        self.begin_survey(brk);
        self.space.log.clear();
        self.has_had_gaps = true;
    }

    fn clear(&mut self) {
        self.space.clear();
        self.brk = None;
        self.main_stack = None;
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn purpose_at(&self, addr: u64) -> Option<&Purpose> {
        self.space.region_at(addr).map(|region| &region.purpose)
    }

    /// What a thread has touched at `addr`. The touch itself may have grown a stack.
    pub fn touch(&mut self, ts: Nanos, addr: u64) -> Option<Place> {
        main_stack::grow_to(self, ts, addr);
        self.place_of_fault(addr)
    }

    pub fn place_of_fault(&self, addr: u64) -> Option<Place> {
        self.space.place_of(addr).or_else(|| main_stack::beyond_limit(self, addr))
    }

    /// Whether the mapping at `addr` is known to let this access through.
    pub fn allows(&self, addr: u64, access: Option<Access>) -> bool {
        let Some((_, span)) = self.space.at(addr) else { return false };
        let is_allowed = match access {
            Some(Access::Write) => span.prot.writable(),
            Some(Access::Execute) => span.prot.executable(),
            Some(Access::Read) | None => span.prot.readable(),
        };
        is_allowed && !span.marks.guard
    }
}
