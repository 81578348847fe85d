//! The main thread's stack grows with no call, and ends at a limit rather than at a mapped guard.

use std::ops::Range;

use crate::model::memory::region::Place;
use crate::model::memory::{Memory, page_down};
use crate::record::{Nanos, PAGE};

/// The kernel's default `stack_guard_gap`, which it keeps free below the stack.
const GAP: u64 = 1 << 20;

/// Grows the stack down to `addr`, if the kernel will have done so.
pub fn reached(memory: &mut Memory, ts: Nanos, addr: u64) -> Option<()> {
    let stack = memory.main_stack.clone()?;
    let grown = page_down(addr)..stack.start;
    let is_allowed =
        grown.start >= floor(memory)? && memory.space.within(grown.clone()).next().is_none();
    let span = memory.space.at(stack.start).filter(|_| is_allowed && !grown.is_empty())?.1.clone();
    memory.main_stack = Some(grown.start..stack.end);
    memory.space.grow(ts, grown, span);
    Some(())
}

/// The gap just past the limit, as a guard of the main stack, if `addr` is in it.
pub fn beyond_limit(memory: &Memory, addr: u64) -> Option<Place> {
    let floor = floor(memory)?;
    let region = memory.space.region_at(memory.main_stack.as_ref()?.start)?.clone();
    let range = page_down(addr)..page_down(addr).saturating_add(PAGE);
    (floor.saturating_sub(GAP)..floor).contains(&addr).then_some(Place {
        region,
        range,
        closed: true,
        cached: false,
    })
}

/// All that the stack may grow to.
pub fn reach(memory: &Memory) -> Option<Range<u64>> {
    Some(floor(memory)?..memory.main_stack.as_ref()?.end)
}

fn floor(memory: &Memory) -> Option<u64> {
    memory.main_stack.as_ref()?.end.checked_sub(page_down(memory.stack_limit?))
}
