//! The main thread's stack grows with no call, and ends at a limit rather than at a mapped guard.
//! Memory that was mapped with `MAP_GROWSDOWN` grows in the same way.

use std::ops::Range;

use tracer_record::Nanos;

use crate::model::memory::image::Image;
use crate::model::memory::region::Place;

/// The kernel's default `stack_guard_gap`, which it keeps free below a stack.
const GAP_PAGES: u64 = 256;
/// With no limit, an address further than this below a stack is taken for a stray pointer. The kernel
/// refuses a step that it could not back with memory.
const LARGEST_STEP: u64 = 1 << 30;

/// Grows the stack just above `addr` down to it, if the kernel will have done so.
pub fn grow_to(image: &mut Image, ts: Nanos, addr: u64) {
    let start = image.space.platform.page_down(addr);
    let Some((above, span)) = image.space.within(start..start.saturating_add(LARGEST_STEP)).next()
    else {
        return;
    };
    if above.start == start {
        return;
    }
    let main = image.main_stack.clone().filter(|stack| stack.start == above.start);
    let end = match &main {
        Some(stack) => stack.end,
        None if span.marks.grows_down => span.region.block.end,
        None => return,
    };
    let is_within_limit = image
        .stack_limit
        .is_none_or(|limit| end.saturating_sub(start) <= image.space.platform.page_down(limit));
    let mut in_gap =
        image.space.within(start.saturating_sub(GAP_PAGES * image.space.platform.page)..start);
    if !is_within_limit || in_gap.any(|(_, below)| !below.is_closed() && !below.marks.grows_down) {
        return;
    }
    drop(in_gap);
    let like = span.clone();
    image.space.grow(ts, start..above.start, &like);
    if main.is_some() {
        image.main_stack = Some(start..end);
    }
}

/// The gap just past the limit, as a guard of the main stack, if `addr` is in it.
pub fn beyond_limit(image: &Image, addr: u64) -> Option<Place> {
    let lowest = reach(image)?.start;
    if !(lowest.saturating_sub(GAP_PAGES * image.space.platform.page)..lowest).contains(&addr) {
        return None;
    }
    let region = image.space.region_at(image.main_stack.as_ref()?.start)?.clone();
    let platform = image.space.platform;
    let range = platform.pages(platform.page_down(addr), 1);
    Some(Place { region, range, closed: true, cached: false })
}

/// All that the stack may grow to, if it has a limit.
pub fn reach(image: &Image) -> Option<Range<u64>> {
    let end = image.main_stack.as_ref()?.end;
    Some(end.checked_sub(image.space.platform.page_down(image.stack_limit?))?..end)
}
