//! The arguments of a futex call.

use crate::record::{Memory, Tid};

/// A plain mutex of musl's that is held and has waiters.
const MUSL_CONTENDED: u32 = 1 << 31 | libc::EBUSY as u32;

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Wait(Wait),
    Wake { addr: u64, all: bool },
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub addr: u64,
    pub command: i32,
    pub value: u32,
    pub is_private: bool,
    pub is_realtime: bool,
    pub is_timed: bool,
    pub sp: u64,
    /// Who holds it, should it turn out to be a pthread mutex.
    pub owner: Option<Tid>,
}

impl Operation {
    pub fn of([addr, op, value, timeout, ..]: [u64; 6], sp: u64, memory: Memory<'_>) -> Self {
        let (op, value) = (op as i32, value as u32);
        let command = op & libc::FUTEX_CMD_MASK;
        let owner = match command {
            libc::FUTEX_WAIT => memory.read::<[u32; 3]>(addr).map(|[_word, _count, owner]| owner),
            libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => {
                memory.read::<u32>(addr).map(|word| word & libc::FUTEX_TID_MASK)
            }
            libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI => None,
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => {
                return Self::Wake { addr, all: value > 1 };
            }
            libc::FUTEX_WAKE_OP
            | libc::FUTEX_REQUEUE
            | libc::FUTEX_CMP_REQUEUE
            | libc::FUTEX_CMP_REQUEUE_PI
            | libc::FUTEX_UNLOCK_PI => {
                return Self::Wake { addr, all: false };
            }
            _ => return Self::Other,
        };
        Self::Wait(Wait {
            addr,
            command,
            value,
            is_private: op & libc::FUTEX_PRIVATE_FLAG != 0,
            is_realtime: op & libc::FUTEX_CLOCK_REALTIME != 0,
            is_timed: timeout != 0,
            sp,
            owner: owner.filter(|&tid| tid != 0),
        })
    }
}

impl Wait {
    /// What the arguments alone allow. They never decide: a condvar's counter passes through every value.
    pub fn guess(&self) -> Option<&'static str> {
        let is_like_rusts =
            self.command == libc::FUTEX_WAIT_BITSET && self.is_private && !self.is_realtime;
        match (self.value, self.is_timed) {
            (2, false) if is_like_rusts || self.command == libc::FUTEX_WAIT => {
                Some("mutex or condvar")
            }
            (MUSL_CONTENDED, _) if self.command == libc::FUTEX_WAIT => Some("probably a mutex"),
            _ if !is_like_rusts => None,
            (u32::MAX, _) => Some("park, channel or rwlock"),
            (0x4000_0000.., false) => Some("rwlock or condvar"),
            (5, false) => Some("once or condvar"),
            (_, false) => Some("condvar, barrier or rwlock"),
            (_, true) => Some("probably a condvar"),
        }
    }

    /// Whether a wait with no role has the arguments of a lock.
    pub fn is_like_a_mutex(&self) -> bool {
        matches!(self.value, 2 | MUSL_CONTENDED) && !self.is_timed && !self.is_realtime
    }
}
