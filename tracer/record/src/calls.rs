//! Calls that are not sent as an entry and an exit.

use serde::{Deserialize, Serialize};

use super::{Arrival, Nanos, Protocol, Sysno, TaskId};

/// Calls of one kind that the kernel has added up. None of them has slept.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoldedCalls {
    pub nr: Sysno,
    /// The descriptor that they have moved `bytes` through, if they move any.
    pub fd: Option<i32>,
    pub calls: u64,
    pub errors: u64,
    pub bytes: u64,
    pub time: Nanos,
    pub shortest: Nanos,
    pub longest: Nanos,
}

/// A call that is told of only as it ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WholeCall {
    pub nr: Sysno,
    pub args: [u64; 6],
    pub ret: i64,
    pub took: Nanos,
    /// The thread has slept since its last call ended, which a light trace may show in no other way.
    pub has_slept: bool,
}

/// A read of a socket, and the next call on it if that has come before any other event of the thread.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange<'a> {
    /// The async task that has made them, or zero if the thread's has not changed.
    pub task: TaskId,
    pub arrival: Option<Arrival>,
    /// How long before the Record the read has ended. The answer ends with it.
    pub ago: Nanos,
    /// Each with the first of its bytes.
    pub read: (WholeCall, &'a [u8]),
    #[serde(borrow)]
    pub answer: Option<(WholeCall, &'a [u8])>,
}

/// A request that one thread has read and answered, with no other event in between. It stands for both
/// calls, which count as folded, and its Record has the time at which the write has ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuickTurn {
    pub fd: i32,
    /// As in an [`Exchange`].
    pub task: TaskId,
    pub protocol: Protocol,
    pub status: u16,
    pub is_error: bool,
    /// From the request's arrival to the end of the read, and from then to the start of the write.
    pub unread: Nanos,
    pub handling: Nanos,
    pub read: QuickCall,
    pub write: QuickCall,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuickCall {
    pub nr: Sysno,
    pub bytes: u32,
    pub took: u32,
}

impl QuickTurn {
    pub fn calls(&self) -> [FoldedCalls; 2] {
        [self.read, self.write].map(|QuickCall { nr, bytes, took }| FoldedCalls {
            nr,
            fd: Some(self.fd),
            calls: 1,
            errors: 0,
            bytes: bytes.into(),
            time: took.into(),
            shortest: took.into(),
            longest: took.into(),
        })
    }
}
