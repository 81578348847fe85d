//! A glibc arena's heap is a reservation, trimmed to one aligned heap, that is then opened from its base.
//!
//! Go's heap has the same shape, but is opened by mmap rather than by mprotect.

use std::rc::Rc;

use crate::model::memory::region::{Origin, Purpose, Region, len};
use crate::model::memory::{Memory, ThreadMemory};
use crate::model::{Role, Thread};
use crate::record::{MALLOC_HEAP, PAGE};

/// An arena follows the header of its first heap, and begins with its lock. The header grew in glibc 2.35.
const ARENA_OFFSETS: [u64; 2] = [0x30, 0x20];

pub fn opened(memory: &mut Memory, addr: u64, thread: &Rc<Thread>, own: &mut ThreadMemory) {
    let Some(earlier) = memory.space.region_at(addr).cloned() else { return };
    let heap = addr..addr.saturating_add(MALLOC_HEAP);
    match earlier.purpose {
        Purpose::Arena { number, .. } => own.arena = Some(number),
        Purpose::Anon(Some(Origin {
            inaccessible: true,
            foreign: false,
            map_stack: false,
            ..
        })) if addr.is_multiple_of(MALLOC_HEAP)
            && memory.space.remains(addr) == Some(heap.clone()) =>
        {
            // A thread gets one arena. Any heap that it makes later is because that one is full.
            let is_first_heap = own.arena.is_none();
            let number = *own.arena.get_or_insert(memory.arenas + 1);
            memory.space.explain_peak(addr, len(&earlier.block) - MALLOC_HEAP, Role::Arena);
            add(memory, Region::new(Purpose::Arena { number, is_first_heap }, heap, Some(thread)));
        }
        _ => {}
    }
}

/// In a survey, a heap is known by its first word, which points at its arena.
pub fn peeked(memory: &mut Memory, addr: u64, word: u64) {
    let heap = addr..addr.saturating_add(MALLOC_HEAP);
    let mapped: u64 = memory
        .space
        .within(heap.clone())
        .filter(|(_, span)| span.role() == Role::Anon)
        .map(|(range, _)| len(&range))
        .sum();
    if mapped != MALLOC_HEAP || !ARENA_OFFSETS.contains(&(word % MALLOC_HEAP)) {
        return;
    }
    let is_first_heap = (addr..addr + PAGE).contains(&word);
    let number = match memory.space.region_at(word).map(|first| &first.purpose) {
        Some(&Purpose::Arena { number, .. }) => number,
        _ if is_first_heap => memory.arenas + 1,
        // Its first heap lies higher up, and has no number yet.
        Some(Purpose::Anon(_)) => {
            let first = word - word % MALLOC_HEAP;
            peeked(memory, first, word);
            memory.arenas
        }
        _ => return,
    };
    add(memory, Region::new(Purpose::Arena { number, is_first_heap }, heap, None));
}

fn add(memory: &mut Memory, heap: Rc<Region>) {
    memory.arenas += u32::from(matches!(heap.purpose, Purpose::Arena { is_first_heap: true, .. }));
    memory.arena_heaps += 1;
    memory.space.claim(&heap);
}

/// The arena whose lock is at `addr`.
pub fn locked_by(memory: &Memory, addr: u64) -> Option<u32> {
    ARENA_OFFSETS.contains(&(addr % MALLOC_HEAP)).then_some(())?;
    match memory.space.region_at(addr)?.purpose {
        Purpose::Arena { number, is_first_heap: true } => Some(number),
        _ => None,
    }
}
