//! Why a daemon has saved a dump by itself.

use serde::{Deserialize, Serialize};

use super::{Nanos, Pid, Tid};

/// One event that a dump was saved for. Its only text is the names of kinds and of code, so it has
/// nothing to redact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub pid: Pid,
    /// When the event began, and how long it had lasted by the time that it was noticed.
    pub began: Nanos,
    pub length: Nanos,
    pub cause: TriggerCause,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TriggerCause {
    /// A signal has ended the process.
    Killed,
    /// `function` is the first of the finding's stack.
    Finding {
        kind: String,
        function: Option<String>,
    },
    LockWait {
        addr: u64,
    },
    /// `site` is as a report prints it.
    WorkerStall {
        tid: Tid,
        site: Option<String>,
    },
    /// A request has taken, or been open, as long as `--dump-on-slow` says.
    SlowRequest,
}
