//! A glibc arena's heap is a reservation, trimmed to one aligned heap, that is then opened from its base.
//!
//! Go's heap has the same shape, but is opened by mmap rather than by mprotect.

use std::ops::Range;
use std::rc::Rc;

use tracer_record::{HUGE_PAGE_MALLOC_HEAP, MALLOC_HEAP, SMALLEST_PAGE};

use crate::model::memory::image::{Image, ThreadMemory};
use crate::model::memory::region::{Origin, Purpose, Region, len};
use crate::model::role::Role;
use crate::model::thread::Thread;

/// An arena follows the header of its first heap, and begins with its lock. The header grew in glibc 2.35.
const ARENA_OFFSETS: [u64; 2] = [0x30, 0x20];

/// `thread` has made closed memory at `addr` readable and writable.
pub fn opened(image: &mut Image, addr: u64, thread: &Rc<Thread>, own: &mut ThreadMemory) {
    let Some(earlier) = image.space.region_at(addr).cloned() else { return };
    if let Purpose::Arena { number, .. } = earlier.purpose {
        own.arena = Some(number);
    } else if let Some(heap) = new_heap(image, addr, &earlier) {
        // A thread gets one arena. Any heap that it makes later is because that one is full.
        let is_first_heap = own.arena.is_none();
        let number = *own.arena.get_or_insert(image.arenas.saturating_add(1));
        image.space.explain_peak(addr, len(&earlier.block).saturating_sub(len(&heap)), Role::Arena);
        add(image, &Region::new(Purpose::Arena { number, is_first_heap }, heap, Some(thread)));
    }
}

/// What is left of `reservation`, if that is a heap which begins at `addr`.
fn new_heap(image: &Image, addr: u64, reservation: &Region) -> Option<Range<u64>> {
    let Purpose::Anon(Some(Origin {
        inaccessible: true, foreign: false, map_stack: false, ..
    })) = reservation.purpose
    else {
        return None;
    };
    let heap = image.space.remains(addr)?;
    let is_heap_size = match len(&heap) {
        MALLOC_HEAP => true,
        // This is also a common size for a stack, so it takes more: glibc reserves twice the size
        // for a process's first heap, to be able to align it.
        bytes @ HUGE_PAGE_MALLOC_HEAP => {
            len(&reservation.block) == 2 * bytes || image.arena_heap_bytes == Some(bytes)
        }
        _ => false,
    };
    (is_heap_size && heap.start == addr && addr.is_multiple_of(len(&heap))).then_some(heap)
}

/// In a survey, a heap is known by its first word, which points at its arena.
pub fn peeked(image: &mut Image, addr: u64, word: u64) {
    let fits = |&bytes: &u64| {
        ARENA_OFFSETS.contains(&(word % bytes)) && has_shape_of_heap(image, addr, bytes)
    };
    let Some(bytes) = [MALLOC_HEAP, HUGE_PAGE_MALLOC_HEAP].into_iter().find(fits) else { return };
    let is_first_heap = word.wrapping_sub(addr) < SMALLEST_PAGE;
    if !is_first_heap && matches!(image.purpose_at(word), Some(Purpose::Anon(_))) {
        // Its first heap lies higher up, and has no number yet.
        peeked(image, word - word % bytes, word);
    }
    let number = match image.purpose_at(word) {
        Some(&Purpose::Arena { number, .. }) => number,
        _ if is_first_heap => image.arenas.saturating_add(1),
        _ => return,
    };
    let heap = addr..addr.saturating_add(bytes);
    add(image, &Region::new(Purpose::Arena { number, is_first_heap }, heap, None));
}

/// Aligned, all of it anonymous, and open only from its base up.
fn has_shape_of_heap(image: &Image, addr: u64, bytes: u64) -> bool {
    let spans = || image.space.within(addr..addr.saturating_add(bytes));
    let anonymous = spans().filter(|(_, span)| span.role() == Role::Anon);
    addr.is_multiple_of(bytes)
        && anonymous.map(|(range, _)| len(&range)).sum::<u64>() == bytes
        && spans().skip_while(|(_, span)| !span.is_closed()).all(|(_, span)| span.is_closed())
}

fn add(image: &mut Image, heap: &Rc<Region>) {
    if matches!(heap.purpose, Purpose::Arena { is_first_heap: true, .. }) {
        image.arenas = image.arenas.saturating_add(1);
    }
    image.arena_heaps = image.arena_heaps.saturating_add(1);
    image.arena_heap_bytes = Some(len(&heap.block));
    image.space.claim(heap);
}

pub fn is_lock(image: &Image, addr: u64) -> bool {
    // Every futex wait asks this, so the cheap test comes first.
    ARENA_OFFSETS.contains(&(addr % HUGE_PAGE_MALLOC_HEAP))
        && image.space.region_at(addr).is_some_and(|heap| {
            matches!(heap.purpose, Purpose::Arena { is_first_heap: true, .. })
                && addr.wrapping_sub(heap.block.start) < SMALLEST_PAGE
        })
}
