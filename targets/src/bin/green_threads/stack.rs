//! A fiber's stack, above a guard of the same size.

use std::ops::Range;

use corosensei::stack::{Stack, StackPointer};
use targets::KIB;
use targets::mapping::{Mapping, READ_WRITE};

const STACK_SIZE: usize = 256 * KIB;
const GUARD_SIZE: usize = 256 * KIB;

pub struct FiberStack(Mapping);

impl FiberStack {
    pub fn new() -> Self {
        let mut block = Mapping::anonymous(GUARD_SIZE + STACK_SIZE, libc::PROT_NONE);
        block.protect_from(GUARD_SIZE, READ_WRITE);
        Self(block)
    }

    pub fn guard(&self) -> Range<usize> {
        self.0.range().start..self.usable().start
    }

    pub fn usable(&self) -> Range<usize> {
        self.0.range().start + GUARD_SIZE..self.0.range().end
    }
}

// SAFETY: the stack is page-aligned, has a guard below it, and stays mapped as long as `self` lives.
unsafe impl Stack for FiberStack {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.usable().end).expect("a mapping is not at address 0")
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.guard().start).expect("a mapping is not at address 0")
    }
}
