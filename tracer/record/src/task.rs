//! Async tasks: the runtime, the kinds of future, and what a census or a uprobe has seen of each task.

use serde::{Deserialize, Serialize};

use super::{Nanos, StackId, Tid};

/// A task's id, as the runtime itself numbers its tasks in one process. It is never zero.
pub type TaskId = u64;
/// Counts the kinds of future in one executable.
pub type FutureId = u32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Runtime {
    /// The runtime's name, with its version where that is known.
    pub name: String,
    /// Why its tasks are not visible, with the remedy.
    pub hidden_because: Option<String>,
    /// Why there is no census of them, if one was wanted.
    pub no_census_because: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FutureKind {
    pub id: FutureId,
    /// The async function, or the one that has the async block.
    pub name: String,
    /// The file and line at which its body begins.
    pub place: Option<(String, u32)>,
    /// Whether the future is a closure that was handed to a pool of threads.
    pub is_blocking: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FoundTask {
    pub id: TaskId,
    pub future: FutureId,
    pub state: TaskState,
    /// What the task waits for, any of which would wake it. This is `None` unless it is idle, and was
    /// examined whole.
    pub waits: Option<Vec<TaskWait>>,
    /// The locks and semaphores that it holds. That is asked only while some task waits for a lock.
    pub holds: Vec<u64>,
    /// The time until its first timer fires. `None` too once it has been seen to set one again and again.
    pub timeout: Option<Nanos>,
    /// The thread that blocks on it, if it is no spawned task but a future that was given to `block_on`.
    pub thread: Option<Tid>,
    /// The locks and semaphores that have been given to a future of its own which it has not polled since.
    pub unpolled: Vec<u64>,
    /// The channels that it has an end of, and the sets that it is in, as far as some task awaits those.
    pub shares: Vec<Shared>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shared {
    /// As in the waits for it.
    pub target: u64,
    /// Every reference to it is in some task that shares it.
    pub is_all_known: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskState {
    #[default]
    Idle,
    /// Woken, and in the runtime's queue.
    Scheduled,
    Running,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskWait {
    pub kind: WaitKind,
    /// The address of a lock, a semaphore, a channel or a set; the id of a task; or a socket's epoll token.
    pub target: Option<u64>,
    /// The chain of awaits that leads to it.
    pub stack: Option<StackId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WaitKind {
    Timer,
    /// A socket, or anything else that the runtime's reactor watches.
    Socket,
    Channel,
    Mutex,
    RwLock,
    Semaphore,
    Task,
    Notify,
    Other,
    /// Room in a bounded channel.
    Send,
    /// Whichever task of a set ends first.
    AnyTask,
}

/// Ends the changes that one census has found.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Census {
    pub took: Nanos,
    /// Whether every task was listed. If not, some list kept changing under the census, and no task is
    /// said to be gone.
    pub is_whole: bool,
    /// The threads that are running a scheduler.
    pub workers: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskStep {
    Spawn,
    /// The task is put in the runtime's queue.
    Wake,
    Poll,
    /// The thread's latest poll has ended. This step names no task.
    PollEnd,
}

impl TaskState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Scheduled => "scheduled",
            Self::Running => "running",
        }
    }
}

impl WaitKind {
    pub fn is_for_permits(self) -> bool {
        matches!(self, Self::Mutex | Self::RwLock | Self::Semaphore | Self::Send)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Timer => "timer",
            Self::Socket => "socket",
            Self::Channel | Self::Send => "channel",
            Self::Mutex => "mutex",
            Self::RwLock => "rwlock",
            Self::Semaphore => "semaphore",
            Self::Task | Self::AnyTask => "task",
            Self::Notify => "notify",
            Self::Other => "other",
        }
    }
}

impl TaskStep {
    pub fn name(self) -> &'static str {
        match self {
            Self::Spawn => "spawn",
            Self::Wake => "wake",
            Self::Poll => "poll",
            Self::PollEnd => "poll-end",
        }
    }
}
