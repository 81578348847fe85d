//! Memory: the address space, the calls that change it, and the rules that give it roles.

mod calls;
mod checkpoint;
mod note;
mod region;
pub(super) mod roles;
mod space;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::rc::Rc;

pub use calls::Operation;
pub(super) use calls::{Request, touched};
pub use note::Named;
pub(super) use note::describe;
pub use region::{Place, Purpose, Region, len};
pub(super) use space::{AddressSpace, Tally};

use crate::record::PAGE;

/// What the threads of a process share, and a `vfork` child with them.
#[derive(Debug, Default)]
pub(super) struct Memory {
    pub space: AddressSpace,
    brk: Option<u64>,
    pub arenas: u32,
    pub arena_heaps: u32,
    /// `RLIMIT_STACK`.
    pub stack_limit: Option<u64>,
    /// What the main stack has grown to, as far as we have seen.
    main_stack: Option<Range<u64>>,
    /// False from a loss until the next survey: a gap may then be a mapping that we missed.
    pub is_whole: bool,
}

/// What the rules remember of each thread.
#[derive(Debug, Default)]
pub(super) struct ThreadMemory {
    pub stack: Option<Rc<Region>>,
    pub alt_stack: Option<Rc<Region>>,
    /// The malloc arena that it was last seen to use.
    pub arena: Option<u32>,
    /// Where its stack pointer has been seen already, and so tells nothing new.
    familiar: Range<u64>,
}

impl Memory {
    /// Empty, ready for the areas of a new image or a survey.
    pub fn fresh(brk: Option<u64>, stack_limit: Option<u64>) -> Self {
        Self { brk, stack_limit, is_whole: true, ..Self::default() }
    }

    pub fn forked(&self, ts: u64) -> Self {
        Self { space: self.space.forked(ts), main_stack: self.main_stack.clone(), ..*self }
    }

    /// Keeps only what a missed call cannot have changed.
    pub fn forget(&mut self) {
        self.space.clear();
        (self.brk, self.main_stack, self.is_whole) = (None, None, false);
    }

    pub fn resurvey(&mut self, brk: Option<u64>) {
        self.forget();
        (self.brk, self.arenas, self.arena_heaps, self.is_whole) = (brk, 0, 0, true);
    }
}

fn page_down(addr: u64) -> u64 {
    addr & !(PAGE - 1)
}

fn page_up(addr: u64) -> u64 {
    page_down(addr.saturating_add(PAGE - 1))
}

fn pages(addr: u64, len: u64) -> Range<u64> {
    addr..page_up(addr.saturating_add(len))
}
