//! The rows of the tables of a heap, for the report, `top` and the page.

use tracer_analysis::analyses::heap::{HeapRow, OwnerRow};
use tracer_record::units::{Bytes, Span};

pub const OWNER_HEADERS: [&str; 4] = ["live", "blocks", "a second", "<owner"];
pub const ARENA_HEADERS: [&str; 4] = ["resident", "live", "free", "<arena"];

pub fn summary(heap: &HeapRow) -> String {
    let (Some(resident), Some(live), Some(free)) =
        (heap.resident_bytes, heap.live_bytes, heap.free_bytes)
    else {
        return format!("Unknown, since {}.", heap.unknown_because.unwrap_or_default());
    };
    let owners = if heap.lacks_owners {
        " It is too large or too tangled for its owners to be found."
    } else {
        ""
    };
    format!(
        "At {}, the heap of {} has {} resident: {} live, {} free. {} is in no heap or stack.{owners}",
        Span(heap.ts),
        heap.allocators(),
        Bytes(resident),
        Bytes(live),
        Bytes(free),
        Bytes(heap.outside_bytes)
    )
}

pub fn owner_cells(owner: &OwnerRow) -> [String; 4] {
    let mut what = owner.to_string();
    what.extend(owner.adder.iter().map(|it| format!("; added to in {}", it.name)));
    what.extend(owner.allocator.iter().map(|it| format!("; allocated in {}", it.name)));
    let pace = owner
        .bytes_per_second
        .map_or("-".into(), |it| if it == 0 { "level".into() } else { format!("+{}", Bytes(it)) });
    [Bytes(owner.bytes).to_string(), owner.blocks.to_string(), pace, what]
}

pub fn arena_cells(heap: &HeapRow) -> impl Iterator<Item = [String; 4]> {
    heap.arenas.iter().map(|it| {
        let [resident, live, free] =
            [it.resident_bytes, it.live_bytes, it.free_bytes].map(|it| Bytes(it).to_string());
        [resident, live, free, it.name.clone()]
    })
}
