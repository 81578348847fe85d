//! Recognises the code with which std and parking_lot put a thread to sleep.
//!
//! Each does so by calling `syscall` with constants of its own. What the code does around that call
//! tells the primitives apart, wherever it has been inlined:
//!
//! | Primitive | Its code |
//! |---|---|
//! | std's mutex | Spins, and waits while its word is 2 |
//! | std's rwlock | Spins, and waits on any value. Only readers can be too many |
//! | std's condvar | Goes on to take a mutex |
//! | `park` | Waits while its word is -1 |
//! | Either `Once` | Can say that it is poisoned |
//! | parking_lot's own queues | Call nothing that waits |
//! | parking_lot's mutex | Spins on a byte |
//! | parking_lot's rwlock | Spins on a word |
//! | parking_lot's condvar | Can go on to take its mutex |

use super::Study;
use super::instructions::{Effect, Machine, Target};
use super::landmarks::Message;
use super::outline::Outline;

/// The operations with which std waits, and with which parking_lot does. Both are private.
const WAIT_BITSET: u32 = 0x89;
const WAIT: u32 = 0x80;

/// No slow path of a lock is longer. They are marked as cold, and so are never inlined.
const MAX_SLOW_PATH_BYTES: u64 = 8 << 10;
/// A longer function that waits on a condvar, or parks, has had that inlined into it.
const MAX_WRAPPER_BYTES: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiter {
    /// std's wrapper of the system call, where that was not inlined.
    FutexWait,
    Mutex,
    RwLockReader,
    RwLockWriter,
    Condvar,
    Once,
    Park,
    /// parking_lot's function that puts a thread in a queue, where that was not inlined.
    ParkingCore,
    ParkingQueueLock,
    ParkingMutex,
    ParkingRwLock,
    ParkingCondvar,
    ParkingOnce,
}

impl Waiter {
    /// Its path, and the word by which a symbol that is this function is known.
    pub fn names(self) -> (&'static str, &'static str) {
        use Waiter::*;
        match self {
            FutexWait => ("std::sys::futex::futex_wait", "futex"),
            Mutex => ("std::sys::sync::mutex::Mutex::lock_contended", "Mutex"),
            RwLockReader => ("std::sys::sync::rwlock::RwLock::read_contended", "RwLock"),
            RwLockWriter => ("std::sys::sync::rwlock::RwLock::write_contended", "RwLock"),
            Condvar => ("std::sys::sync::condvar::Condvar::wait", "Condvar"),
            Once => ("std::sys::sync::once::Once::call", "Once"),
            Park => ("std::thread::park", "::park"),
            ParkingCore => ("parking_lot_core::parking_lot::park", "park"),
            ParkingQueueLock => ("parking_lot_core::word_lock::WordLock::lock_slow", "park"),
            ParkingMutex => ("parking_lot::raw_mutex::RawMutex::lock_slow", "Mutex"),
            ParkingRwLock => ("parking_lot::raw_rwlock::RawRwLock::lock_slow", "RwLock"),
            ParkingCondvar => ("parking_lot::condvar::Condvar::wait", "Condvar"),
            ParkingOnce => ("parking_lot::once::Once::call_once_slow", "Once"),
        }
    }

    /// Whether a compiler may put it into its caller.
    pub fn may_be_inlined(self) -> bool {
        matches!(self, Self::Condvar | Self::Park | Self::ParkingCondvar)
    }
}

/// A call that waits, before it is known what for.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    /// With the value that it waits on, if that is a constant.
    Std(Option<u32>),
    Parking,
}

impl Study<'_> {
    /// The primitive that the whole function is, if it is one.
    pub(super) fn waiter(&self, function: &Outline) -> Option<Waiter> {
        if function.len() > MAX_SLOW_PATH_BYTES {
            return None;
        }
        let mut calls = 0..function.instructions.len();
        let waiter = calls.find_map(|index| self.waiter_at(function, index))?;
        let limit = if waiter == Waiter::ParkingCondvar { u64::MAX } else { MAX_WRAPPER_BYTES };
        (!waiter.may_be_inlined() || function.len() <= limit).then_some(waiter)
    }

    /// The primitive whose wait the function's instruction of this index is.
    pub(super) fn waiter_at(&self, function: &Outline, index: usize) -> Option<Waiter> {
        let effect = function.instructions.get(index)?.effect;
        let wait = self.system_call(effect).or_else(|| {
            let Effect::Call { constants: [_, value, ..], .. } = effect else { return None };
            let callee = self.slow_path_called(effect)?;
            let mut calls = callee.instructions.iter().enumerate();
            let (index, wait) =
                calls.find_map(|(at, it)| Some((at, self.system_call(it.effect)?)))?;
            match self.classify(&callee, index, wait)? {
                Waiter::FutexWait => Some(Wait::Std(value)),
                Waiter::ParkingCore => Some(Wait::Parking),
                _ => None,
            }
        })?;
        let is_wrapper = |waiter| matches!(waiter, Waiter::FutexWait | Waiter::ParkingCore);
        let is_direct = self.system_call(effect).is_some();
        self.classify(function, index, wait).filter(|&waiter| is_direct || !is_wrapper(waiter))
    }

    fn system_call(&self, effect: Effect) -> Option<Wait> {
        let Effect::Call { constants: [Some(number), _, Some(operation), value], .. } = effect
        else {
            return None;
        };
        match (operation, value) {
            _ if number != self.landmarks.machine.futex_call_number() => None,
            (WAIT_BITSET, _) => Some(Wait::Std(value)),
            (WAIT, Some(1)) => Some(Wait::Parking),
            _ => None,
        }
    }

    fn classify(&self, function: &Outline, index: usize, wait: Wait) -> Option<Waiter> {
        let is_slow_path = function.len() <= MAX_SLOW_PATH_BYTES;
        let spins = is_slow_path && function.has(Effect::SpinHint);
        let is_once = function.mentions(Message::OncePoisoned);
        Some(match wait {
            Wait::Std(Some(u32::MAX)) => Waiter::Park,
            Wait::Std(Some(2)) if spins => Waiter::Mutex,
            Wait::Std(None) if self.takes_a_mutex_after(function, index) => Waiter::Condvar,
            Wait::Std(_) if is_once => Waiter::Once,
            Wait::Std(None) if spins && function.mentions(Message::TooManyReaders) => {
                Waiter::RwLockReader
            }
            Wait::Std(None) if spins && function.len() <= 2 * MAX_WRAPPER_BYTES => {
                Waiter::RwLockWriter
            }
            Wait::Std(None) if function.len() <= MAX_WRAPPER_BYTES => Waiter::FutexWait,
            Wait::Std(_) => return None,
            Wait::Parking if is_once && spins => Waiter::ParkingOnce,
            Wait::Parking if self.calls(function, |it| self.is_parking_mutex(it)) => {
                Waiter::ParkingCondvar
            }
            Wait::Parking if !is_slow_path => return None,
            Wait::Parking if !spins => Waiter::ParkingCore,
            Wait::Parking if !self.calls(function, |it| self.parks(it)) => Waiter::ParkingQueueLock,
            Wait::Parking if self.has_byte_atomic(function) => Waiter::ParkingMutex,
            Wait::Parking => Waiter::ParkingRwLock,
        })
    }

    /// Whether a short way from the wait leads to the slow path of std's mutex. On that way lie at most
    /// the calls that read `errno` and, on arm64, the one that makes an atomic instruction.
    fn takes_a_mutex_after(&self, function: &Outline, wait: usize) -> bool {
        const MAX_CALLS: u32 = 2;
        const MAX_STEPS: usize = 64;
        let is_mutex = |callee: &Outline| {
            let waits_on_two = |effect| match effect {
                Effect::Call { constants: [_, Some(2), ..], .. } => true,
                _ => self.system_call(effect) == Some(Wait::Std(Some(2))),
            };
            callee.len() <= MAX_WRAPPER_BYTES
                && callee.has(Effect::SpinHint)
                && callee.instructions.iter().any(|it| waits_on_two(it.effect))
        };
        let (mut queue, mut done) = (vec![(wait + 1, 0)], 0);
        while let Some(&(index, calls)) = queue.get(done).filter(|_| done < MAX_STEPS) {
            done += 1;
            let Some(effect) = function.instructions.get(index).map(|it| it.effect) else {
                continue;
            };
            let inside = |to| function.extent.contains(&to).then(|| function.index_from(to));
            let (onwards, elsewhere, calls) = match effect {
                Effect::Call { .. }
                    if self.slow_path_called(effect).is_some_and(|it| is_mutex(&it)) =>
                {
                    return true;
                }
                Effect::Call { .. } => (calls < MAX_CALLS, None, calls + 1),
                Effect::Branch(to) => (true, inside(to), calls),
                Effect::Jump(to) => match self.slow_path_at(to) {
                    Some(callee) if is_mutex(&callee) => return true,
                    _ => (false, inside(to), calls),
                },
                Effect::End | Effect::Trap => continue,
                Effect::Atomic { .. } | Effect::SpinHint | Effect::Address(_) => {
                    (true, None, calls)
                }
            };
            for next in onwards.then_some(index + 1).into_iter().chain(elsewhere) {
                if next != wait && queue.iter().all(|&(known, _)| known != next) {
                    queue.push((next, calls));
                }
            }
        }
        false
    }

    fn parks(&self, function: &Outline) -> bool {
        function.instructions.iter().any(|it| self.system_call(it.effect) == Some(Wait::Parking))
    }

    fn is_parking_mutex(&self, function: &Outline) -> bool {
        let parks_deeper = |callee: &Outline| !callee.has(Effect::SpinHint) && self.parks(callee);
        function.has(Effect::SpinHint)
            && (self.parks(function) || self.calls(function, parks_deeper))
            && !function.mentions(Message::OncePoisoned)
            && self.has_byte_atomic(function)
    }

    /// On arm64 an atomic instruction is in a helper of its own, which picks one that the CPU has.
    fn has_byte_atomic(&self, function: &Outline) -> bool {
        const HELPER_BYTES: u64 = 24;
        const OF_A_BYTE: Effect = Effect::Atomic { width: 1 };
        let is_helper = |start: u64| {
            let code =
                self.code.read(start..start.saturating_add(HELPER_BYTES)).unwrap_or_default();
            let effects: Vec<_> =
                Machine::Aarch64.decode(&code, start).into_iter().map(|it| it.effect).collect();
            matches!(effects[..], [Effect::Branch(_), OF_A_BYTE, Effect::End, ..])
        };
        function.has(OF_A_BYTE)
            || (self.landmarks.machine == Machine::Aarch64 && function.callees().any(is_helper))
    }

    fn calls(&self, function: &Outline, is_wanted: impl Fn(&Outline) -> bool) -> bool {
        let others = function.callees().filter(|&callee| callee != function.extent.start);
        others.filter_map(|callee| self.slow_path_at(callee)).any(|callee| is_wanted(&callee))
    }

    pub(super) fn slow_path_called(&self, effect: Effect) -> Option<std::rc::Rc<Outline>> {
        match effect {
            Effect::Call { target: Target::Direct(start), .. } => self.slow_path_at(start),
            _ => None,
        }
    }

    /// The function that begins at `start`, if it is short enough to be a lock's.
    fn slow_path_at(&self, start: u64) -> Option<std::rc::Rc<Outline>> {
        let extent = self.symbols.function_extent(start)?;
        let is_short = extent.start == start && extent.end - start <= MAX_SLOW_PATH_BYTES;
        is_short.then(|| self.outline(start))?
    }
}
