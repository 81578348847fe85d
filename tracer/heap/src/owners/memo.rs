//! What one census leaves for the next: a sample of each owner's blocks, and the words beside its pointer.

use std::ops::Range;

use tracer_record::{HeapOwner, HeapRoot};

use crate::Torn;
use crate::collections::Neighbours;

/// The index of the cut of what nothing points to.
const LEAKED: usize = 0;
/// An owner is watched once it has gained this much from one census to the next.
const MIN_GAIN: u64 = 16 << 10;
/// A larger word is no count.
const MAX_COUNT: u64 = 1 << 40;

#[derive(Default)]
pub struct Memo {
    owners: Vec<Remembered>,
    was_torn: bool,
    /// The id of the owner that has gained most, and the address of its length, if that is known.
    pub growing: Option<(u64, Option<u64>)>,
}

pub struct Remembered {
    pub id: u64,
    pub cut: usize,
    pub bytes: u64,
    pub sample: Vec<Range<u64>>,
    pub slot: Option<(u64, Neighbours)>,
    /// The index of its length among those words.
    pub length_word: Option<usize>,
}

impl Memo {
    /// `now` has an entry for each of `owners`. `cut_at` gives the present cut of the block at an address.
    pub(super) fn compare(
        &mut self,
        owners: &mut Vec<HeapOwner>,
        now: Vec<Remembered>,
        cut_at: impl Fn(u64) -> Option<usize>,
    ) -> Result<(), Torn> {
        let staying = |before: &Remembered, cut| {
            before.sample.iter().filter(|it| cut_at(it.start) == Some(cut)).count()
        };
        // A buffer that moves while it is read seems to have left all its members behind.
        let has_lost_all = |it: &Remembered| {
            it.cut != LEAKED && it.sample.len() > 1 && 2 * staying(it, LEAKED) > it.sample.len()
        };
        self.was_torn = !self.was_torn && self.owners.iter().any(has_lost_all);
        if self.was_torn {
            return Err(Torn);
        }
        let (mut gains, mut is_leak_confirmed) = (Vec::new(), false);
        for (owner, now) in owners.iter_mut().zip(&now) {
            let Some(before) = self.owners.iter().find(|it| it.id == now.id) else { continue };
            let (stayed, sampled) = (staying(before, now.cut), before.sample.len());
            owner.has_let_go = 10 * stayed < 9 * sampled;
            is_leak_confirmed |= now.cut == LEAKED && sampled > 0 && !owner.has_let_go;
            // Something else that counts up, such as a queue's head, may be the work of whoever takes from it.
            let counter = before.slot.zip(now.slot).filter(|_| !owner.has_let_go).and_then(
                |((_, was), (_, is))| {
                    (0..is.len()).rev().find(|&at| is[at] > was[at] && is[at] < MAX_COUNT)
                },
            );
            let length = now
                .slot
                .zip(now.length_word.or(counter))
                .map(|((slot, _), at)| slot - 8 + 8 * at as u64);
            gains.push((now.bytes.saturating_sub(before.bytes), now.id, length));
        }
        owners.retain(|owner| owner.root != HeapRoot::Nothing || is_leak_confirmed);
        self.growing = gains
            .into_iter()
            .max()
            .filter(|it| it.0 >= MIN_GAIN)
            .map(|(_, id, length)| (id, length));
        self.owners = now;
        Ok(())
    }
}
