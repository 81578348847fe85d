//! The probes' table of [folds](tracer_ebpf::fold), mapped, so that looking at it takes no call.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{Ordering, fence};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use tracer_ebpf::fold::{FOLDS, Fold};

pub struct FoldTable(MmapRaw);

impl FoldTable {
    pub fn map(fd: BorrowedFd<'_>) -> Result<Self> {
        let mapped = MmapOptions::new().len(FOLDS as usize * size_of::<Fold>()).map_raw(&fd);
        mapped.map(Self).context("cannot map the probes' table of threads")
    }

    fn slots(&self) -> impl Iterator<Item = *mut Fold> {
        let first = self.0.as_mut_ptr().cast::<Fold>();
        (0..FOLDS as usize).map(move |index| first.wrapping_add(index))
    }

    /// Copies the folds that are in use. A copy may be torn, but then its `since` is of a moment ago.
    pub fn in_use(&self) -> Vec<Fold> {
        let copy = |slot: *mut Fold| {
            // SAFETY: the slot is mapped and aligned, and any bytes are a `Fold`.
            unsafe {
                if (&raw const (*slot).owner).read_volatile() == 0 {
                    return None;
                }
                let mut fold = slot.read_volatile();
                // Pairs with the probes, which write `since` before they change anything else.
                fence(Ordering::Acquire);
                fold.since = (&raw const (*slot).since).read_volatile();
                Some(fold)
            }
        };
        self.slots().filter_map(copy).filter(|fold| fold.owner != 0).collect()
    }

    /// Empties the table. No probe may be using it meanwhile.
    pub fn clear(&mut self) {
        for slot in self.slots() {
            // SAFETY: the slot is mapped for writing, and aligned.
            unsafe { slot.write_volatile(Fold::default()) };
        }
    }
}
