//! Who holds the memory of each heap.

use std::cmp::Reverse;

use tracer_record::units::Bytes;

use super::Page;
use crate::heap::*;

const HEAPS: usize = 3;
const SIZES: usize = 5;

impl Page<'_> {
    pub(super) fn heap(&mut self) {
        let heaps = &self.snapshot().analyses.heap.rows;
        if heaps.is_empty() {
            self.heading("The heap");
            return self.item(
                "No census was taken. It takes a process that has 2 MiB for a fifth of a second.",
            );
        }
        let room = self.room(HEAPS);
        for heap in heaps.iter().take(room) {
            self.heading(format!("The heap of process {}", heap.pid));
            self.item(summary(heap));
            if !heap.owners.is_empty() {
                self.table(OWNER_HEADERS, heap.owners.iter().map(owner_cells));
            }
            if heap.unknown_because.is_none() {
                self.table(ARENA_HEADERS, arena_cells(heap));
                let mut sizes = heap.sizes.clone();
                sizes.sort_by_key(|it| Reverse(it.bytes));
                let rows = sizes.iter().take(self.room(SIZES));
                let rows = rows.map(|it| {
                    [
                        Bytes(it.bytes).to_string(),
                        it.blocks.to_string(),
                        Bytes(it.up_to_bytes).to_string(),
                    ]
                });
                self.whole_table(["live", "blocks", "each up to"], rows);
            }
        }
        self.say_more(heaps.len(), room);
    }
}
