//! Who stands in whose way, in a snapshot.

use std::fmt;

use serde::Serialize;
use tracer_record::units::{Count, Span};
use tracer_record::{FileLock, FullPipe, Gap, Nanos, Pid, Release, TaskHold, TaskId, Tid};

use super::{FrameSnapshot, RecentStall, SiteName};

/// What a blocked thread's memory has shown.
#[derive(Clone, Debug)]
pub struct Inspected {
    /// The program's own frames.
    pub stack: Vec<FrameSnapshot>,
    pub site: Option<SiteName>,
    pub doing: Doing,
    /// Each with the frames that hold it.
    pub holds: Vec<(Release, Vec<FrameSnapshot>)>,
    pub task_holds: Vec<TaskHold>,
    pub gap: Option<Gap>,
    pub is_rwlock_writer: bool,
    pub is_forked: bool,
    /// It runs a job of rayon's, further in than some frame that holds a lock.
    pub is_in_stolen_work: bool,
    pub pipe: Option<FullPipe>,
    pub file_lock: Option<FileLock>,
}

/// A thread or a task that has to act before some wait can end.
#[derive(Clone, Debug, Serialize)]
pub struct Blocker {
    #[serde(flatten)]
    pub party: Party,
    pub relation: Relation,
    /// Where it holds the lock.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<FrameSnapshot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Party {
    #[serde(rename = "tid")]
    Thread(Tid),
    #[serde(rename = "task")]
    Task(TaskId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Relation {
    Holder,
    Reader,
    /// It waits to write, and new readers queue behind it.
    Writer,
    Joined,
    /// It has the last sender of the channel. Unlike the others, this is no proof.
    Sender,
}

/// Parties that wait for each other, each for the next.
#[derive(Clone, Debug)]
pub struct ThreadCycle {
    pub pid: Pid,
    pub members: Vec<Party>,
    /// How many other threads can never go on because of them.
    pub behind: usize,
}

/// What a thread has mostly done for some time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub enum Doing {
    /// Calls that were too short to matter count as this.
    Computing,
    Queued,
    Sleeping,
    Call {
        name: String,
        is_idle: bool,
    },
    Waiting {
        on: String,
        is_idle: bool,
    },
}

impl Doing {
    /// It is how a thread waits for its next piece of work, or cannot be told from that.
    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Call { is_idle: true, .. } | Self::Waiting { is_idle: true, .. })
    }
}

impl fmt::Display for Doing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Computing => f.write_str("computing"),
            Self::Queued => f.write_str("waiting for a CPU"),
            Self::Sleeping => f.write_str("sleeping"),
            Self::Call { name, .. } => write!(f, "in {name}"),
            Self::Waiting { on, .. } => write!(f, "waiting for {on}"),
        }
    }
}

impl From<Doing> for String {
    fn from(doing: Doing) -> Self {
        doing.to_string()
    }
}

/// The holds of one lock that were at one place in the code, and did the same.
#[derive(Clone, Debug, Serialize)]
pub struct HolderRow {
    /// These four are of the longest hold.
    pub tid: Tid,
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    pub ts: Nanos,
    /// All who have held it so. A long list is cut.
    pub tids: Vec<Tid>,
    pub stack: Vec<FrameSnapshot>,
    pub doing: Doing,
    pub holds: u64,
    /// Only the part of a hold during which somebody waited is seen.
    pub longest_ns: Nanos,
    /// Summed over the waiters.
    pub caused_ns: Nanos,
    /// What a hold had already caused when the totals began, such as in a daemon's previous window.
    #[serde(skip)]
    pub caused_earlier_ns: Nanos,
    /// What the longest hold was itself waiting for.
    #[serde(skip)]
    pub because: Option<String>,
    /// The trace has ended within it.
    pub still_held: bool,
    /// The longest hold was by a panic's hook, as it printed a backtrace.
    #[serde(skip)]
    pub is_panicking: bool,
    /// The latest long holds that have ended.
    #[serde(skip)]
    pub recent: Vec<RecentStall>,
}

/// `refresher[12] in svc::refresh at src/main.rs:61, sleeping 80 ms`.
impl fmt::Display for HolderRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.name.as_deref().unwrap_or("?"), self.tid)?;
        if let Some(task) = self.task {
            write!(f, " (task {task})")?;
        }
        if self.tids.len() > 1 {
            write!(f, " and {}", Count(self.tids.len() as u64 - 1, "other"))?;
        }
        if let Some(frame) = self.stack.first() {
            write!(f, " in {}", frame.text)?;
        }
        let so_far = if self.still_held { " so far" } else { "" };
        write!(f, ", {} {}{so_far}", self.doing, Span(self.longest_ns))
    }
}

/// A slow wait, and then each thread that the one before was waiting for.
#[derive(Clone, Debug, Serialize)]
pub struct Chain {
    pub links: Vec<ChainLink>,
    /// The chain as a sentence.
    pub text: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct ChainLink {
    pub pid: Pid,
    pub tid: Tid,
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    pub ts: Nanos,
    pub duration_ns: Nanos,
    pub doing: Doing,
    /// The lock that it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addr: Option<super::Addr>,
    pub site: Option<SiteName>,
}
