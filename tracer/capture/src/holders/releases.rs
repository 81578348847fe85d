//! Watches a run of cleanup code, and notes what it lets go of.
//!
//! Every lock that we know is released by one atomic instruction, so no symbol is needed. Cleanup code
//! also takes locks of its own and releases them again. So once an atomic instruction has done
//! anything else at an address, no release there counts.

use rustc_hash::FxHashSet;
use tracer_emulator::{Atomic, AtomicKind, Run, Step};
use tracer_record::{Release, ReleaseKind};
use tracer_syscall::futex::{Operation, RWLOCK_HOLDERS};
use tracer_syscall::nr;

/// These end a landing pad, and never return to it.
const NORETURN_FUNCTIONS: [&str; 5] =
    ["_Unwind_Resume", "__cxa_begin_catch", "abort", "_exit", "__stack_chk_fail"];

/// The state of parking_lot's `RwLock` has these bits, and above them a count of readers.
const PARKING_PARKED: u64 = 1;
const PARKING_UPGRADABLE: u64 = 4;
/// dashmap's lock has this bit set too while a writer holds it.
const PARKING_WRITER: u64 = 8;
const PARKING_READER: u64 = 16;

#[derive(Default)]
pub struct Releases {
    /// The addresses at which the cleanup code may have taken a lock of its own.
    taken: FxHashSet<u64>,
    released: FxHashSet<Release>,
}

impl Releases {
    /// Runs to the end, or as far as it can. What was found until then stands.
    pub fn of(&mut self, run: &mut Run<'_>) -> Vec<Release> {
        // Once a timer has run out, parking_lot 0.12 hands a lock straight to its waiters. The state
        // that this leaves would not show what was released.
        run.stop_clock();
        let mut found = Vec::new();
        while let Ok(step) = run.step() {
            match step {
                Step::Instruction => {}
                Step::Atomic => found.extend(self.after_atomic(run)),
                Step::Entering(name) if NORETURN_FUNCTIONS.contains(&&*name) => break,
                Step::Entering(_) => {}
                Step::Skipped(name, args) => match (name.as_deref(), args) {
                    (Some("close"), [Some(fd), ..]) => found
                        .push(Release { kind: ReleaseKind::Descriptor, addr: (fd as u32).into() }),
                    // An unlock goes on by whether it has woken anybody.
                    (Some("syscall"), args) if is_futex_wake(args) => run.cpu.set_result(1),
                    (Some("syscall") | None, _) => break,
                    (Some(name), _) if NORETURN_FUNCTIONS.contains(&name) => break,
                    (Some(_), _) => {}
                },
            }
        }
        found
    }

    pub fn after_atomic(&mut self, run: &mut Run<'_>) -> Option<Release> {
        let atomic @ Atomic { addr, old, .. } = run.last_atomic()?;
        // A thread that waits in `upgrade` still has the guard that it has given up. Dropping that
        // would garble the state, and hide a read guard in an outer frame.
        if drops_upgradable_guard(atomic) && old & PARKING_WRITER != 0 {
            run.memory.store_word(addr, old).ok()?;
            return None;
        }
        let Some(kind) = kind_of(atomic) else {
            self.taken.insert(addr);
            return None;
        };
        let release = Release { kind, addr };
        (!self.taken.contains(&addr) && self.released.insert(release)).then_some(release)
    }
}

/// parking_lot 0.13 subtracts, and 0.12 compares and swaps, which may also clear the bit for waiters.
fn drops_upgradable_guard(Atomic { width, old, new, .. }: Atomic) -> bool {
    let change = (old | PARKING_PARKED).checked_sub(new | PARKING_PARKED);
    width == 8 && change == Some(PARKING_READER + PARKING_UPGRADABLE)
}

pub fn is_futex_wake([number, addr, op]: [Option<u64>; 3]) -> bool {
    let args = [addr.unwrap_or(0), op.unwrap_or(0), 0, 0, 0, 0];
    number.is_some_and(|number| number as i64 == libc::SYS_futex)
        && matches!(
            Operation::of(nr::FUTEX, args, Default::default()),
            Some(Operation::Wake { .. })
        )
}

pub fn kind_of(atomic @ Atomic { kind, width, old, new, .. }: Atomic) -> Option<ReleaseKind> {
    const PARKED: u64 = u32::MAX as u64;
    /// What one reader adds to the state of dashmap's lock.
    const DASHMAP_READER: u64 = 4;

    Some(match (kind, width, old, new) {
        (AtomicKind::Swap, 4, 1 | 2, 0) => ReleaseKind::Mutex,
        // From running to poisoned. Releases of std have numbered the states differently.
        (AtomicKind::Swap, 4, 1 | 5, 2) | (AtomicKind::Swap, 4, 2 | 3 | 6, 1) => ReleaseKind::Once,
        // From running with waiters to complete.
        (AtomicKind::Swap, 4, 5, 0) | (AtomicKind::Swap, 4, 6, 3) => ReleaseKind::Once,
        (AtomicKind::Swap, 4, PARKED, 1) => ReleaseKind::Unpark,
        // From running, with or without waiters, to poisoned or to complete.
        (AtomicKind::Swap, 1, 4 | 12, 1 | 2) => ReleaseKind::ParkingOnce,
        _ if drops_upgradable_guard(atomic) && old & PARKING_UPGRADABLE != 0 => {
            ReleaseKind::ParkingUpgradable
        }
        // parking_lot unlocks like this up to 0.12, and by subtraction from 0.13 on.
        (AtomicKind::CompareAndSwap, 1, 1 | 3, 0) => ReleaseKind::ParkingMutex,
        (AtomicKind::CompareAndSwap, 8, _, 0) if old & PARKING_WRITER != 0 => {
            ReleaseKind::ParkingWrite
        }
        (AtomicKind::Arithmetic, ..) => match (width, old.checked_sub(new)?) {
            (1, 1) if matches!(old, 1 | 3) => ReleaseKind::ParkingMutex,
            (8, PARKING_WRITER) if old & PARKING_WRITER != 0 => ReleaseKind::ParkingWrite,
            (4, 1) => ReleaseKind::Read,
            (4, all) if all == u64::from(RWLOCK_HOLDERS) => ReleaseKind::Write,
            (8, PARKING_READER) => ReleaseKind::ParkingRead,
            (8, DASHMAP_READER) => ReleaseKind::DashmapRead,
            _ => return None,
        },
        _ => return None,
    })
}
