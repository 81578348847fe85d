//! What was learnt of a blocked thread from its memory: above all, which locks it holds.

use serde::{Deserialize, Serialize};

use super::{Name, Pid, StackId, TaskId};

/// What a blocked thread holds and waits for. This is true for as long as the thread stays in its
/// present call, or until its next inspection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inspection {
    pub stack: Option<StackId>,
    pub holds: Vec<Hold>,
    /// What suspended async tasks hold, if this is one of their workers and all of those are blocked.
    pub task_holds: Vec<TaskHold>,
    /// Why `holds` cannot be expected to have them all.
    pub gap: Option<Gap>,
    /// Whether the word before the awaited one is that of a std `RwLock` with a waiting writer.
    pub is_rwlock_writer: bool,
    /// Whether the process was made by `fork`, and has not called `exec`.
    pub is_forked: bool,
    pub pipe: Option<FullPipe>,
    pub file_lock: Option<FileLock>,
}

/// The lock on a file that the thread waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileLock {
    pub path: Vec<u8>,
    /// The process that has taken it, unless that is out of sight, or the kernel does not record it.
    pub holder: Option<Pid>,
    pub holder_name: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub release: Release,
    /// The stack from the frame that would release the lock, outwards.
    pub stack: Option<StackId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskHold {
    pub release: Release,
    pub task: TaskId,
    /// How many threads could poll the task.
    pub workers: u32,
}

/// Something that cleanup code would let go of. It is known by its effect on memory alone, so it is a
/// lock only if some thread waits there as for a lock of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Release {
    pub kind: ReleaseKind,
    pub addr: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ReleaseKind {
    /// These are std's.
    Mutex,
    Once,
    Read,
    Write,
    /// These are parking_lot's. dashmap's writers look the same.
    ParkingMutex,
    ParkingRead,
    ParkingWrite,
    DashmapRead,
    /// The code would wake the thread that is parked at `addr`, as dropping the last sender of a
    /// channel does.
    Unpark,
    /// The code would close the descriptor `addr`.
    Descriptor,
    /// parking_lot's upgradable read, which keeps out writers and its own kind, but no reader.
    ParkingUpgradable,
    ParkingOnce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gap {
    /// The program was built with `panic = "abort"`.
    NoCleanupCode,
    Unreadable,
}

/// The child that the thread waits for is blocked on writing to a pipe, which no process but the
/// thread's own can read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FullPipe {
    pub writer: Pid,
    pub writer_name: Option<Name>,
    pub write_end: i32,
    pub read_ends: Vec<i32>,
}

impl ReleaseKind {
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Read | Self::ParkingRead | Self::DashmapRead)
    }
}

impl Gap {
    pub fn explain(self) -> &'static str {
        match self {
            Self::NoCleanupCode => {
                "the program was built with panic = \"abort\", which shows what a thread holds only if it is about to release that"
            }
            Self::Unreadable => {
                "the program's memory or file is closed to this user; run as root, or launch it under the tracer"
            }
        }
    }
}
