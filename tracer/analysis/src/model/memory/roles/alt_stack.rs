//! An alt-stack is what sigaltstack names.

use std::ops::Range;
use std::rc::Rc;

use crate::model::memory::calls::{Effect, MemoryCall};
use crate::model::memory::image::{Image, ThreadMemory};
use crate::model::memory::region::{Operation, Purpose, Region, covers};
use crate::model::thread::Thread;

pub fn set(image: &mut Image, call: &MemoryCall<'_>, own: &mut ThreadMemory) -> Effect {
    let [start, flags, size] = call.entry.read::<[u64; 3]>(call.args[0])?;
    let earlier = own.alt_stack.as_ref().and_then(|earlier| image.space.place(earlier.usable()));
    released(image, own);
    if flags as i32 & libc::SS_DISABLE != 0 {
        return Some((Operation::Disable, earlier?));
    }
    let range = start..start.checked_add(size)?;
    own.alt_stack = claim(image, range.clone(), call.thread);
    Some((Operation::Enable, image.space.place(range)?))
}

pub fn claim(image: &mut Image, range: Range<u64>, thread: &Rc<Thread>) -> Option<Rc<Region>> {
    let host = image.space.place(range.clone())?.region;
    let remains = image.space.remains(range.start).filter(|remains| covers(remains, &range))?;
    let own_mapping = match host.purpose {
        Purpose::Anon(None) => surveyed_mapping(image, &range),
        Purpose::Anon(_) | Purpose::AltStack { host: None } => {
            filled_mapping(image, &range, remains)
        }
        _ => None,
    };
    let region = match own_mapping {
        Some(block) => {
            let guard = (block.start < range.start).then_some(block.start..range.start);
            Region::guarded(Purpose::AltStack { host: None }, block, guard, Some(thread))
        }
        None => Region::new(Purpose::AltStack { host: Some(host) }, range, Some(thread)),
    };
    image.space.claim(&region);
    Some(region)
}

/// A survey shows the guard as an area of its own, and may show the stack merged with its neighbour.
fn surveyed_mapping(image: &Image, stack: &Range<u64>) -> Option<Range<u64>> {
    let page = stack.start.saturating_sub(image.space.platform.page)..stack.start;
    let (area, span) = image.space.at(page.start)?;
    (*area == page && span.is_closed()).then(|| page.start..image.space.platform.page_up(stack.end))
}

/// `mapping`, if it holds nothing but the stack and perhaps a guard.
fn filled_mapping(image: &Image, stack: &Range<u64>, mapping: Range<u64>) -> Option<Range<u64>> {
    let has_guard = image.space.guard_of(&mapping).is_some_and(|guard| guard.end == stack.start);
    let is_filled = (has_guard || mapping.start == stack.start)
        && mapping.end == image.space.platform.page_up(stack.end);
    is_filled.then_some(mapping)
}

/// A mapping of its own stays an alt-stack until it is unmapped, which is soon.
pub fn released(image: &mut Image, own: &mut ThreadMemory) {
    let Some(region) = own.alt_stack.take() else { return };
    if let Purpose::AltStack { host: Some(host) } = &region.purpose {
        image.space.edit(region.block.clone(), |span| {
            if Rc::ptr_eq(&span.region, &region) {
                span.region = host.clone();
            }
        });
    }
}
