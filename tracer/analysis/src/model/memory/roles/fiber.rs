//! A fiber's stack is guarded memory that no clone pointed at, and yet a thread is seen running on.

use std::rc::Rc;

use tracer_record::Nanos;

use super::main_stack;
use crate::model::memory::image::{Image, ThreadMemory};
use crate::model::memory::region::{Purpose, Region, len};
use crate::model::memory::space::Span;
use crate::model::role::Role;
use crate::model::thread::Thread;

/// A fiber moves between a few workers. Past this many, the list stops growing.
const MAX_WORKERS: usize = 64;
/// More than this is a reservation, such as the unused part of Go's heap, and no guard.
const LARGEST_GUARD: u64 = 1 << 20;

/// Learns what it can from a stack pointer that is outside the thread's known stack.
pub fn stack_pointer_seen(
    image: &mut Image,
    ts: Nanos,
    sp: u64,
    thread: &Rc<Thread>,
    own: &mut ThreadMemory,
) {
    main_stack::grow_to(image, ts, sp);
    // On arm64 a call pushes nothing, so the pointer may be at a stack's very top, where the next guard begins.
    let is_top =
        image.space.at(sp).is_some_and(|(range, span)| span.is_closed() && range.start == sp);
    let sp = sp.saturating_sub(is_top.into());
    // Without a stack of its own elsewhere, this may simply be the thread's.
    if own.stack.is_some() {
        claim(image, sp);
    }
    let Some((range, span)) = image.space.at(sp) else { return };
    match &span.region.purpose {
        Purpose::FiberStack { seen_on } => {
            let mut seen_on = seen_on.borrow_mut();
            if seen_on.len() < MAX_WORKERS && !seen_on.iter().any(|seen| Rc::ptr_eq(seen, thread)) {
                seen_on.push(thread.clone());
            }
        }
        _ if span.role() == Role::Stack => own.known_stack = range.clone(),
        _ => {}
    }
}

fn claim(image: &mut Image, sp: u64) -> Option<()> {
    let (_, span) = image.space.at(sp)?;
    let earlier = &span.region;
    if !matches!(earlier.role(), Role::Anon | Role::MallocBlock) {
        return None;
    }
    // A survey gives each area a region of its own, the guard too.
    let is_same = |span: &Span| match earlier.purpose {
        Purpose::Anon(None) => matches!(span.region.purpose, Purpose::Anon(None)),
        _ => Rc::ptr_eq(&span.region, earlier),
    };
    let run =
        |addr, closed| image.space.run(addr, |span| is_same(span) && span.is_closed() == closed);
    // After an overflow the pointer is in the guard itself.
    let usable = run(sp, false).or_else(|| run(run(sp, true)?.end, false))?;
    let guard =
        run(usable.start.checked_sub(1)?, true).filter(|guard| len(guard) <= LARGEST_GUARD)?;
    let purpose = Purpose::FiberStack { seen_on: Default::default() };
    image.space.claim(&Region::guarded(purpose, guard.start..usable.end, Some(guard), None));
    Some(())
}
