//! Spares the emulator the tasks that are like one that it has polled.
//!
//! A poll takes the way that it does because of what it reads. If all of that lay in the task's own
//! cell, another task of that future with the same values there would take the same way.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_emulator::{Access, Loaded};
use tracer_record::{FutureId, WaitKind};

use super::Cell;
use super::deadlines::Deadline;
use super::trail::Pointer;
use super::waits::Wait;

const PER_FUTURE: usize = 8;
const MAX_READS: usize = 64;

/// What a poll has read on its way to the futures that it awaits.
#[derive(Default)]
pub struct Footprint {
    reads: Vec<Read>,
    /// Whether some of what was read lay outside the cell.
    is_open: bool,
}

struct Read {
    offset: usize,
    bytes: Vec<u8>,
    /// A pointer to data decides nothing, as long as it is one.
    is_pointer: bool,
}

impl Footprint {
    pub fn add(&mut self, code: &Loaded, cell: &Cell, access: &Access) {
        let offset = access.addr.wrapping_sub(cell.addr);
        if code.contains(access.addr) || offset < cell.vtable.stage_offset {
            return;
        }
        let end = offset.saturating_add(access.width as u64);
        if end > cell.vtable.trailer_offset || self.reads.len() == MAX_READS {
            self.is_open = true;
            return;
        }
        let bytes = cell.bytes[offset as usize..end as usize].to_vec();
        let is_pointer = pointer(&bytes).is_some_and(|addr| !code.contains(addr));
        self.reads.push(Read { offset: offset as usize, bytes, is_pointer });
    }

    fn fits(&self, cell: &Cell) -> bool {
        self.reads.iter().all(|Read { offset, bytes, is_pointer }| {
            let own = cell.bytes.get(*offset..offset + bytes.len()).unwrap_or_default();
            own == bytes || (*is_pointer && pointer(own).is_some())
        })
    }
}

fn pointer(bytes: &[u8]) -> Option<u64> {
    let word = u64::from_le_bytes(bytes.try_into().ok()?);
    (1 << 16..tracer_syscall::abi::HOST.user_address_end).contains(&word).then_some(word)
}

#[derive(Default)]
pub struct Shortcuts(FxHashMap<FutureId, Vec<Shortcut>>);

struct Shortcut {
    /// The function that was run. Futures of two types may have one name and place.
    poll: u64,
    /// The address of the task that was polled.
    cell: u64,
    footprint: Footprint,
    waits: Arc<[Wait]>,
}

impl Shortcuts {
    pub fn add(&mut self, cell: &Cell, footprint: Footprint, waits: &Arc<[Wait]>) {
        // Which lock or task it waits for is each task's own, as is the place of a boxed timer. Any other
        // target can be found again if the cell points at it.
        let is_own = |wait: &Wait| {
            let is_lock = matches!(wait.kind, WaitKind::Mutex | WaitKind::RwLock);
            let is_in_cell = wait.shared.is_some_and(|arc| cell.offset_of(arc.from).is_some());
            is_lock
                || (wait.target.is_some() && !is_in_cell)
                || matches!(wait.deadline, Some(Deadline::Elsewhere(_)))
        };
        if footprint.is_open || waits.iter().any(is_own) {
            return;
        }
        let known = self.0.entry(cell.vtable.future).or_default();
        if known.len() < PER_FUTURE {
            known.push(Shortcut {
                poll: cell.vtable.poll,
                cell: cell.addr,
                footprint,
                waits: waits.clone(),
            });
        }
    }

    pub fn has_any_for(&self, future: FutureId) -> bool {
        self.0.contains_key(&future)
    }

    pub fn find(&self, cell: &Cell) -> Option<Arc<[Wait]>> {
        let fits = |known: &&Shortcut| known.poll == cell.vtable.poll && known.footprint.fits(cell);
        let known = self.0.get(&cell.vtable.future)?.iter().find(fits)?;
        if known.waits.iter().all(|wait| wait.target.is_none()) {
            return Some(known.waits.clone());
        }
        let own = |wait: &Wait| {
            let Some((target, theirs)) = wait.target.zip(wait.shared) else { return wait.clone() };
            let offset = theirs.from - known.cell;
            let arc = Pointer { from: cell.addr + offset, to: cell.word(offset) };
            Wait {
                target: Some(arc.to.wrapping_add(target - theirs.to)),
                shared: Some(arc),
                ..wait.clone()
            }
        };
        Some(known.waits.iter().map(own).collect())
    }
}
