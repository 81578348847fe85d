//! An alt-stack is what sigaltstack names.

use std::ops::Range;
use std::rc::Rc;

use crate::model::Thread;
use crate::model::memory::calls::{Effect, Operation, Request};
use crate::model::memory::region::{Purpose, Region, covers};
use crate::model::memory::{Memory, ThreadMemory, page_up};
use crate::record::PAGE;

pub fn set(memory: &mut Memory, call: &Request<'_>, own: &mut ThreadMemory) -> Effect {
    let [start, flags, size] = call.entry.read::<[u64; 3]>(call.args[0])?;
    let earlier = own.alt_stack.as_ref().and_then(|earlier| memory.space.place(earlier.usable()));
    released(memory, own);
    if flags as i32 & libc::SS_DISABLE != 0 {
        return Some((Operation::Disable, earlier?));
    }
    let range = start..start.checked_add(size)?;
    own.alt_stack = claim(memory, range.clone(), call.thread);
    Some((Operation::Enable, memory.space.place(range)?))
}

pub fn claim(memory: &mut Memory, range: Range<u64>, thread: &Rc<Thread>) -> Option<Rc<Region>> {
    let host = memory.space.place(range.clone())?.region;
    let remains = memory.space.remains(range.start).filter(|remains| covers(remains, &range))?;
    let guard_below = |guard: &Range<u64>| guard.end == range.start;
    let (block, guard) = match host.purpose {
        // A survey shows the guard as an area of its own, and may show the stack merged with its neighbour.
        Purpose::Anon(None) => {
            let page = range.start.saturating_sub(PAGE)..range.start;
            let guard = memory
                .space
                .at(page.start)
                .filter(|(area, span)| **area == page && span.is_closed());
            (guard.map(|_| page.start..page_up(range.end)), guard.map(|_| page))
        }
        Purpose::Anon(_) | Purpose::AltStack { host: None } => {
            let guard = memory.space.guard_of(&remains).filter(guard_below);
            let fills_it = (guard.is_some() || remains.start == range.start)
                && remains.end == page_up(range.end);
            (fills_it.then_some(remains), guard)
        }
        _ => (None, None),
    };
    let region = match block {
        Some(block) => {
            Region::guarded(Purpose::AltStack { host: None }, block, guard, Some(thread))
        }
        None => Region::new(Purpose::AltStack { host: Some(host) }, range, Some(thread)),
    };
    memory.space.claim(&region);
    Some(region)
}

/// A mapping of its own stays an alt-stack until it is unmapped, which is soon.
pub fn released(memory: &mut Memory, own: &mut ThreadMemory) {
    let Some(region) = own.alt_stack.take() else { return };
    if let Purpose::AltStack { host: Some(host) } = &region.purpose {
        memory.space.edit(region.block.clone(), |span| {
            if Rc::ptr_eq(&span.region, &region) {
                span.region = host.clone();
            }
        });
    }
}
