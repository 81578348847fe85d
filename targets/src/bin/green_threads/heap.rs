//! The fibers' heap: a few huge-page slabs behind one lock. No object outlives a collection.

use std::time::Duration;

use targets::mapping::Mapping;
use targets::{MIB, truth, work};

use crate::sync::OsMutex;

const SLAB_SIZE: usize = 2 * MIB;
const MAX_SLABS: usize = 4;
/// Stands for the time that a real collector takes to mark live objects.
const MARKING: Duration = Duration::from_millis(15);

#[derive(Default)]
struct Slabs {
    mapped: Vec<Mapping>,
    /// Bytes handed out, counted across the slabs in order.
    used: usize,
}

#[derive(Default)]
pub struct Heap(OsMutex<Slabs>);

impl Heap {
    /// Allocates and fills an object whose size divides a slab's. Returns false if the heap is full.
    pub fn try_allocate(&self, size: usize) -> bool {
        let mut slabs = self.0.lock();
        let (slab, offset) = (slabs.used / SLAB_SIZE, slabs.used % SLAB_SIZE);
        if slab == MAX_SLABS {
            return false;
        }
        if slab == slabs.mapped.len() {
            slabs.mapped.push(map_slab());
        }
        slabs.mapped[slab].bytes()[offset..offset + size].fill(1);
        slabs.used += size;
        true
    }

    pub fn collect(&self) {
        let mut slabs = self.0.lock();
        work::spin_for(MARKING);
        slabs.mapped.iter_mut().for_each(|slab| slab.bytes().fill(0));
        slabs.used = 0;
    }
}

fn map_slab() -> Mapping {
    let mut slab = Mapping::aligned(SLAB_SIZE);
    slab.advise(libc::MADV_HUGEPAGE);
    truth!("slab", { "start": slab.range().start, "end": slab.range().end });
    slab
}
