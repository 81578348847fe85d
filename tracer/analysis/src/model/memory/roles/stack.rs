//! A thread's stack is the block that its clone points into.

use std::ops::Range;
use std::rc::Rc;

use tracer_record::{FoundStack, Nanos, Prot};
use tracer_syscall::abi::Platform;

use crate::model::memory::image::{Image, ThreadMemory};
use crate::model::memory::region::{Origin, Purpose, Region, len};
use crate::model::spawn::CloneArgs;
use crate::model::thread::Thread;

/// A thread pointer further than this above a stack is taken to be somewhere else.
const TLS_ROOM: u64 = 64 << 10;

pub fn cloned(image: &mut Image, clone: &CloneArgs, child: &Rc<Thread>) -> Option<Rc<Region>> {
    let top = clone.stack_top?;
    let earlier = image.space.region_at(top - 1)?.clone();
    let whole = whole_block(image, &earlier, clone, top);
    let region = if clone.is_vfork() {
        // Some libcs lend the child a buffer in the parent's own stack, which is no region.
        Region::new(Purpose::SpawnStack, whole.filter(|_| earlier.is_provisional())?, Some(child))
    } else {
        let block = whole.or_else(|| given_block(image.space.platform, clone, top))?;
        let reused = match earlier.purpose {
            Purpose::Stack { .. } => Some(earlier.block == block),
            Purpose::Anon(None) => None,
            _ => Some(false),
        };
        let tls = clone.tls.filter(|tls| block.contains(tls)).map(|_| top);
        Region::guarded(
            Purpose::Stack { reused, tls },
            block.clone(),
            image.space.guard_of(&block),
            Some(child),
        )
    };
    image.space.claim(&region);
    Some(region)
}

/// All of `earlier`, if the clone's arguments reach from its one end to its other.
fn whole_block(image: &Image, earlier: &Region, clone: &CloneArgs, top: u64) -> Option<Range<u64>> {
    let is_stack = matches!(earlier.purpose, Purpose::Stack { .. });
    let mut block =
        image.space.remains(top - 1).filter(|_| is_stack || earlier.is_provisional())?;
    block.end = block.end.min(match &earlier.purpose {
        Purpose::Anon(Some(origin)) => earlier.block.start.saturating_add(origin.bytes),
        _ => earlier.block.end,
    });
    let highest = clone.tls.filter(|tls| (top..block.end).contains(tls)).unwrap_or(top);
    let guard = image.space.guard_of(&block);
    let usable_start = guard.as_ref().map_or(block.start, |guard| guard.end);
    let reaches_bottom = match clone.stack_base {
        Some(base) => base == block.start || base == usable_start,
        None => {
            let meant_as_stack =
                matches!(earlier.purpose, Purpose::Anon(Some(Origin { map_stack: true, .. })));
            let is_one_stack =
                image.space.within(usable_start..top).all(|(_, span)| !span.is_closed());
            (is_stack || meant_as_stack || guard.is_some()) && is_one_stack
        }
    };
    let Platform { abi, page } = image.space.platform;
    // Without thread-locals, only rounding may lie between the top and the end.
    let room = if highest == top { 2 * page } else { abi.block_above.max(2 * page) };
    (reaches_bottom && block.end.wrapping_sub(highest) <= room).then_some(block)
}

/// Only clone3 says where a stack begins that was carved out of other memory. libc's descriptor tops it.
fn given_block(platform: Platform, clone: &CloneArgs, top: u64) -> Option<Range<u64>> {
    let base = clone.stack_base?;
    let descriptor =
        clone.tls.filter(|tls| base % platform.page == 0 && tls.wrapping_sub(top) < TLS_ROOM);
    Some(base..descriptor.map_or(top, |tls| platform.page_up(tls.saturating_add(1))))
}

pub fn map_given(image: &mut Image, ts: Nanos, clone: &CloneArgs) {
    let block = clone.stack_top.and_then(|top| given_block(image.space.platform, clone, top));
    let Some(block) = block.filter(|block| !block.is_empty() && !clone.is_vfork()) else { return };
    if image.space.at(block.start).is_none() || image.space.at(block.end - 1).is_none() {
        let region = Region::new(Purpose::Anon(None), block.clone(), None);
        image.space.map(ts, block, Prot::READ_WRITE, region);
    }
}

/// Claims the thread's block again, with the guard that is known by now.
pub fn keep(image: &mut Image, own: &mut ThreadMemory, thread: &Rc<Thread>) {
    let Some(mut stack) = own.stack.clone() else { return };
    let Purpose::Stack { reused, tls } = stack.purpose else { return };
    if let Some(guard) = stack.guard.clone() {
        // A guard that madvise made does not show in the list of areas.
        image.space.edit(guard, |span| span.marks.guard = !span.is_closed());
    }
    let guard = image.space.guard_of(&stack.block);
    if guard != stack.guard {
        stack = Region::guarded(
            Purpose::Stack { reused, tls },
            stack.block.clone(),
            guard,
            Some(thread),
        );
    }
    image.space.claim(&stack);
    own.stack = Some(stack);
}

/// If a thread cannot touch the lowest page of its own stack, then that is a guard.
pub fn faulted(image: &mut Image, own: &mut ThreadMemory, thread: &Rc<Thread>, addr: u64) {
    let Some(stack) = own.stack.as_ref().filter(|stack| stack.guard.is_none()) else { return };
    let lowest = stack.block.start..stack.block.start.saturating_add(image.space.platform.page);
    if matches!(stack.purpose, Purpose::Stack { .. }) && lowest.contains(&addr) {
        image.space.edit(lowest, |span| span.marks.guard = true);
        keep(image, own, thread);
    }
}

/// A fork child carries on in its copy of the stack that its parent's thread was on.
pub fn inherited(
    image: &mut Image,
    parent: &ThreadMemory,
    child: &Rc<Thread>,
) -> Option<Rc<Region>> {
    let theirs = parent.stack.as_ref()?;
    let (purpose, block) = match theirs.purpose {
        Purpose::Stack { tls, .. } => (Purpose::Stack { reused: None, tls }, theirs.block.clone()),
        _ => (Purpose::MainStack, image.main_stack.clone()?),
    };
    let region = Region::guarded(purpose, block, theirs.guard.clone(), Some(child));
    image.space.claim(&region);
    Some(region)
}

pub fn found(
    image: &mut Image,
    stack: &FoundStack,
    tls: Option<u64>,
    thread: &Rc<Thread>,
) -> Option<Rc<Region>> {
    let FoundStack { block, guard_bytes } = stack;
    let mapped: u64 = image.space.within(block.clone()).map(|(range, _)| len(&range)).sum();
    if block.is_empty() || mapped != len(block) {
        return None;
    }
    if let Some(bytes) = guard_bytes {
        // A guard that madvise made does not show in the list of areas.
        let guard = block.start..block.start.saturating_add(*bytes).min(block.end);
        image.space.edit(guard, |span| span.marks.guard = !span.is_closed());
    }
    let tls = tls.map(|tls| tls.saturating_sub(image.space.platform.abi.descriptor_below));
    let purpose = Purpose::Stack { reused: None, tls };
    let region = Region::guarded(purpose, block.clone(), image.space.guard_of(block), Some(thread));
    image.space.claim(&region);
    Some(region)
}

/// libc keeps the block for its next thread, who may have it already.
pub fn vacated(image: &mut Image, own: &ThreadMemory) {
    let Some(stack) = &own.stack else { return };
    if matches!(stack.purpose, Purpose::Stack { .. }) {
        let end = image.space.platform.page_up(stack.block.end);
        image.space.edit(stack.block.start..end, |span| {
            span.marks.cached |= Rc::ptr_eq(&span.region, stack);
        });
    }
}
