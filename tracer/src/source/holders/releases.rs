//! Watches a run of cleanup code, and notes what it lets go of.
//!
//! Every lock that we know is released by one atomic instruction, so no symbol is needed. Cleanup code
//! also takes locks of its own and releases them again. So only the first atomic instruction at each
//! address counts.

use rustc_hash::FxHashSet;

use crate::emulator::{Atomic, AtomicKind, Run, Step};
use crate::record::{Release, ReleaseKind};
use crate::syscall::futex::{Operation, RWLOCK_HOLDERS};
use crate::syscall::nr;

/// These end a landing pad, and never return to it.
const ENDS: [&str; 5] =
    ["_Unwind_Resume", "__cxa_begin_catch", "abort", "_exit", "__stack_chk_fail"];

#[derive(Default)]
pub struct Releases {
    touched: FxHashSet<u64>,
}

impl Releases {
    /// Runs to the end, or as far as it can. What was found until then stands.
    pub fn of(&mut self, run: &mut Run<'_>) -> Vec<Release> {
        let mut found = Vec::new();
        while let Ok(step) = run.step() {
            match step {
                Step::Instruction => {}
                Step::Atomic => {
                    if let Some(atomic) = run.last_atomic()
                        && self.touched.insert(atomic.addr)
                        && let Some(kind) = kind_of(atomic)
                    {
                        found.push(Release { kind, addr: atomic.addr });
                    }
                }
                Step::Entering(name) if ENDS.contains(&&*name) => break,
                Step::Entering(_) => {}
                Step::Skipped(name, args) => match (name.as_deref(), args) {
                    (Some("close"), [Some(fd), ..]) => found
                        .push(Release { kind: ReleaseKind::Descriptor, addr: (fd as u32).into() }),
                    // An unlock goes on by whether it has woken anybody.
                    (Some("syscall"), args) if is_futex_wake(args) => run.cpu.set_result(1),
                    (Some("syscall") | None, _) => break,
                    (Some(name), _) if ENDS.contains(&name) => break,
                    (Some(_), _) => {}
                },
            }
        }
        found
    }
}

fn is_futex_wake([number, addr, op]: [Option<u64>; 3]) -> bool {
    let args = [addr.unwrap_or(0), op.unwrap_or(0), 0, 0, 0, 0];
    number.is_some_and(|number| number as i64 == libc::SYS_futex)
        && matches!(
            Operation::of(nr::FUTEX, args, Default::default()),
            Some(Operation::Wake { .. })
        )
}

pub fn kind_of(Atomic { kind, width, old, new, .. }: Atomic) -> Option<ReleaseKind> {
    const PARKED: u64 = u32::MAX as u64;
    /// What one reader adds to the state of parking_lot's `RwLock`, and to that of dashmap's.
    const PARKING_READER: u64 = 16;
    const DASHMAP_READER: u64 = 4;
    /// Both have this bit set while a writer holds them.
    const PARKING_WRITER: u64 = 8;

    Some(match (kind, width, old, new) {
        (AtomicKind::Swap, 4, 1 | 2, 0) => ReleaseKind::Mutex,
        // From running to poisoned. Releases of std have numbered the states differently.
        (AtomicKind::Swap, 4, 1 | 5, 2) | (AtomicKind::Swap, 4, 2 | 3 | 6, 1) => ReleaseKind::Once,
        (AtomicKind::Swap, 4, PARKED, 1) => ReleaseKind::Unpark,
        (AtomicKind::CompareAndSwap, 1, 1 | 3, 0) => ReleaseKind::ParkingMutex,
        (AtomicKind::CompareAndSwap, 8, _, 0) if old & PARKING_WRITER != 0 => {
            ReleaseKind::ParkingWrite
        }
        (AtomicKind::Arithmetic, ..) => match (width, old.checked_sub(new)?) {
            (4, 1) => ReleaseKind::Read,
            (4, all) if all == u64::from(RWLOCK_HOLDERS) => ReleaseKind::Write,
            (8, PARKING_READER) => ReleaseKind::ParkingRead,
            (8, DASHMAP_READER) => ReleaseKind::DashmapRead,
            _ => return None,
        },
        _ => return None,
    })
}
