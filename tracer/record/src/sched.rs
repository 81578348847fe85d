//! What the scheduler tells at a context switch.

use serde::{Deserialize, Serialize};

use super::{Name, Nanos, Tid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SwitchReason {
    /// Still runnable, which includes a yield.
    Preempted,
    Blocked,
    Exited,
    /// Held by ptrace on our behalf: the program would not have stopped here.
    Observed,
    /// Blocked where no signal can wake it, as for a disk. `ps` shows it as `D`.
    Uninterruptible,
}

/// The thread that took over a CPU. It need not be traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NextThread {
    pub tid: Tid,
    /// The name is given only for an untraced thread, and only where we may know it.
    pub name: Option<Name>,
}

/// The scheduler's own totals for a thread since its birth, as in `/proc/TID/schedstat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clocks {
    pub running: Nanos,
    pub runnable: Nanos,
}

/// A stretch of a thread's life in which it was never long in one state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FoldedSwitches {
    pub running: Nanos,
    pub queued: Nanos,
    pub blocked: Nanos,
    pub sleeps: u64,
    pub preemptions: u64,
    pub migrations: u64,
}
