//! Tells std's collections by the words beside a pointer.
//!
//! None of this is an ABI. A `Vec` has had its capacity, its pointer and its length in that order since Rust 1.76.

use std::ops::Range;

use tracer_record::{Collection, CollectionKind};

use crate::copy::HeapCopy;

/// Any enum's tag would pass for a smaller one.
const MIN_CAPACITY: u64 = 16;

/// The word before a pointer, the pointer, and the three after it.
pub type Neighbours = [u64; 5];

pub fn neighbours(copy: &mut HeapCopy<'_>, slot: u64) -> Neighbours {
    copy.array(slot.wrapping_sub(8))
}

/// With the index of the word that has its length. `members` is how many other blocks it keeps alive.
pub fn recognise(
    copy: &HeapCopy<'_>,
    words: Neighbours,
    block: Range<u64>,
    members: u64,
) -> Option<(Collection, usize)> {
    let [capacity, pointer, second, third, fourth] = words;
    let (bytes, offset) = (block.end - block.start, pointer.checked_sub(block.start)?);
    let resident_bytes = copy.resident_bytes(block);
    let collection =
        |kind, len, capacity| Collection { kind, len, capacity, bytes, resident_bytes };
    // A table's pointer is to its control bytes, which follow its buckets.
    let buckets = second.wrapping_add(1);
    if buckets.is_power_of_two()
        && (4..=offset).contains(&buckets)
        && offset.saturating_add(buckets) <= bytes
    {
        let room = if buckets < 8 { buckets - 1 } else { buckets / 8 * 7 };
        return (third.checked_add(fourth)? <= room)
            .then(|| (collection(CollectionKind::HashMap, fourth, room), 4));
    }
    // An allocator rounds a size up by a quarter at most, or to a page.
    let slack = bytes.checked_rem(capacity).filter(|_| {
        offset == 0 && (MIN_CAPACITY..=bytes).contains(&capacity) && second <= capacity
    })?;
    if slack > bytes / 4 + 24 {
        return None;
    }
    // A queue has its head where a `Vec` has its length, and then its length.
    let is_queue =
        third <= capacity && members > 0 && third.abs_diff(members) < second.abs_diff(members);
    Some(match is_queue {
        true => (collection(CollectionKind::VecDeque, third, capacity), 3),
        // With no other blocks to go by, it is taken to be whichever of the two is fuller.
        false
            if members == 0 && (second + 1..=capacity).contains(&third) && third > capacity / 8 =>
        {
            (collection(CollectionKind::VecDeque, third, capacity), 3)
        }
        false => (collection(CollectionKind::Vec, second, capacity), 2),
    })
}
