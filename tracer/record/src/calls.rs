//! Calls that are not sent as an entry and an exit.

use serde::{Deserialize, Serialize};

use super::{Nanos, Sysno};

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
