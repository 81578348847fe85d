//! What a futex call does, from its arguments and the words that were captured around them.

use tracer_record::{Snippets, Sysno, Tid};

use super::nr;

/// Modifiers of `futex`'s operation that libc's headers do not have yet. Linux 7.2 added them.
pub const ROBUST_UNLOCK: u32 = 0x200;
pub const ROBUST_LIST32: u32 = 0x400;
/// The operation without any modifier.
pub const COMMAND_MASK: u32 = libc::FUTEX_CMD_MASK as u32 & !(ROBUST_UNLOCK | ROBUST_LIST32);

/// How many bytes are captured below the word of a plain wait, and from the word up.
pub const BYTES_BELOW: u16 = 32;
pub const BYTES_FROM: u16 = 12;

/// In the state of std's `RwLock`: the count of readers, all of whose bits a writer sets; and who waits.
pub const RWLOCK_HOLDERS: u32 = (1 << 30) - 1;
pub const RWLOCK_READERS_WAITING: u32 = 1 << 30;
const RWLOCK_WRITERS_WAITING: u32 = 1 << 31;

/// The size of a `struct futex_waitv`, and the most of them that a call may have.
const WAITV_ENTRY: u64 = 24;
const WAITV_MAX: u64 = 128;

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Wait(Wait),
    Wake { addr: u64, all: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Command {
    #[default]
    Wait,
    WaitBitset,
    /// Takes a priority-inheritance lock, whose word holds its owner's tid.
    LockPi,
    WaitRequeuePi,
    /// `futex_wait` or `futex_waitv`.
    Futex2,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Wait {
    /// The word, or the first of several.
    pub addr: u64,
    pub command: Command,
    /// What the word must hold for the thread to sleep. For a [`Command::LockPi`], what it did hold.
    pub value: u32,
    pub is_private: bool,
    pub is_realtime: bool,
    pub is_timed: bool,
    /// The two words after the futex word, and the four before it. Only a [`Command::Wait`] has them.
    pub after: Option<[u32; 2]>,
    pub before: Option<[u64; 4]>,
}

#[inline]
pub fn is_futex_call(nr: Sysno) -> bool {
    matches!(nr, nr::FUTEX | nr::FUTEX_WAIT | nr::FUTEX_WAITV | nr::FUTEX_WAKE | nr::FUTEX_REQUEUE)
}

/// Whether `state` could be that of a std `RwLock` that is held, and has a writer waiting.
pub fn has_waiting_writer(state: u32) -> bool {
    const MOST_READERS: u32 = 1 << 16;
    state & RWLOCK_WRITERS_WAITING != 0
        && matches!(state & RWLOCK_HOLDERS, 1..MOST_READERS | RWLOCK_HOLDERS)
}

impl Operation {
    /// What a futex call does, or `None` if it neither waits nor wakes.
    pub fn of(nr: Sysno, args: [u64; 6], memory: Snippets<'_>) -> Option<Self> {
        match nr {
            nr::FUTEX => Self::of_futex(args, memory),
            nr::FUTEX_WAIT => {
                let [addr, value, _mask, flags, timeout, clock] = args;
                Some(Self::Wait(futex2_wait(addr, value, is_private(flags), timeout, clock)))
            }
            nr::FUTEX_WAITV => {
                let [list, count, _flags, timeout, clock, _] = args;
                let [value, addr, _] = memory.read(list)?;
                // If one word is shared, or was not captured, another process may end the wait.
                let private =
                    waitv_entries(list, count, memory).filter(|entry| is_private(entry[2]));
                let is_private = private.count() as u64 == count;
                Some(Self::Wait(futex2_wait(addr, value, is_private, timeout, clock)))
            }
            nr::FUTEX_WAKE => Some(Self::Wake { addr: args[0], all: args[2] as u32 > 1 }),
            nr::FUTEX_REQUEUE => {
                let [_value, addr] = memory.read(args[0])?;
                Some(Self::Wake { addr, all: false })
            }
            _ => None,
        }
    }

    fn of_futex([addr, op, value, timeout, ..]: [u64; 6], memory: Snippets<'_>) -> Option<Self> {
        let wait = Wait {
            addr,
            value: value as u32,
            is_private: is_private(op),
            is_realtime: op as i32 & libc::FUTEX_CLOCK_REALTIME != 0,
            is_timed: timeout != 0,
            ..Wait::default()
        };
        Some(match (op as u32 & COMMAND_MASK) as i32 {
            libc::FUTEX_WAIT => Self::Wait(Wait {
                after: memory.read(addr.wrapping_add(4)),
                before: memory.read(addr.wrapping_sub(BYTES_BELOW.into())),
                ..wait
            }),
            libc::FUTEX_WAIT_BITSET => Self::Wait(Wait { command: Command::WaitBitset, ..wait }),
            libc::FUTEX_WAIT_REQUEUE_PI => {
                Self::Wait(Wait { command: Command::WaitRequeuePi, ..wait })
            }
            libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => {
                let value = memory.read(addr).unwrap_or(0);
                Self::Wait(Wait { command: Command::LockPi, value, ..wait })
            }
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => {
                Self::Wake { addr, all: value as u32 > 1 }
            }
            libc::FUTEX_WAKE_OP
            | libc::FUTEX_REQUEUE
            | libc::FUTEX_CMP_REQUEUE
            | libc::FUTEX_CMP_REQUEUE_PI
            | libc::FUTEX_UNLOCK_PI => Self::Wake { addr, all: false },
            _ => return None,
        })
    }
}

/// Whether the futex is private to its process. Both families of calls use the same bit for that.
fn is_private(flags: u64) -> bool {
    flags as i32 & libc::FUTEX_PRIVATE_FLAG != 0
}

fn futex2_wait(addr: u64, value: u64, is_private: bool, timeout: u64, clock: u64) -> Wait {
    Wait {
        addr,
        command: Command::Futex2,
        value: value as u32,
        is_private,
        is_realtime: timeout != 0 && clock as i32 == libc::CLOCK_REALTIME,
        is_timed: timeout != 0,
        ..Wait::default()
    }
}

/// The value, address and flags of each word of a `futex_waitv`, as far as they were captured.
fn waitv_entries(list: u64, count: u64, memory: Snippets<'_>) -> impl Iterator<Item = [u64; 3]> {
    let entries = 0..count.min(WAITV_MAX);
    entries.map_while(move |index| memory.read(list.wrapping_add(index * WAITV_ENTRY)))
}

/// The words that a wait has beside its first.
pub fn other_words(nr: Sysno, args: [u64; 6], memory: Snippets<'_>) -> Vec<u64> {
    if nr != nr::FUTEX_WAITV {
        return Vec::new();
    }
    waitv_entries(args[0], args[1], memory).skip(1).map(|[_, addr, _]| addr).collect()
}

impl Wait {
    /// The lock that the thread waits for, should this be a wait of parking_lot's.
    ///
    /// There a thread sleeps on a word of its own. It lies in a struct after four pointer-sized
    /// fields: the lock's address, the next waiter, and two small tokens.
    pub fn parking_key(&self) -> Option<u64> {
        const SMALL: u64 = 4096;
        let [key, next, unpark_token, park_token] = self.before?;
        let fits = self.value == 1
            && key >= SMALL
            && next.is_multiple_of(8)
            && unpark_token < SMALL
            && park_token < SMALL;
        fits.then_some(key)
    }

    /// The owner of a priority-inheritance or robust mutex, by its id in its own pid namespace.
    ///
    /// The kernel defines the word of both kinds as that id and some flags. But a robust mutex is
    /// waited for like anything else, so the fields beside the word must bear it out.
    pub fn owner_in_word(&self) -> Option<Tid> {
        const MUSL_ROBUST: u32 = 0x04;
        const MUSL_TYPE_BITS: u32 = 0x8f;
        let owner = self.value & libc::FUTEX_TID_MASK;
        if owner == 0 {
            return None;
        }
        if self.command == Command::LockPi {
            return Some(owner);
        }
        let [count, glibc_owner] = self.after?;
        let musl_type = self.before.map_or(0, |before| (before[3] >> 32) as u32);
        let is_musls = musl_type & MUSL_ROBUST != 0 && musl_type & !MUSL_TYPE_BITS == 0;
        let has_waiters = self.value & libc::FUTEX_WAITERS != 0;
        (has_waiters && count > 0 && (glibc_owner == owner || is_musls)).then_some(owner)
    }

    /// The tid of the owner, if the lock is one of glibc's ordinary mutexes.
    pub fn glibc_owner(&self) -> Option<Tid> {
        let [_count, owner] = self.after?;
        (owner != 0).then_some(owner)
    }
}
