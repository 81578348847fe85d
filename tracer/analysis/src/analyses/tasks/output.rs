//! Async tasks and fibers in a snapshot.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use tracer_record::{Nanos, Pid, TaskId, TaskState, Tid, WaitKind};

use crate::model::snapshot::{Addr, Distribution, FrameSnapshot, RecentStall, SiteName};

/// The tasks and fibers of one process, or of all.
#[derive(Clone, Debug, Default, Serialize)]
pub struct AsyncSnapshot {
    pub runtimes: Vec<RuntimeRow>,
    /// Most live tasks first.
    pub futures: Vec<FutureRow>,
    /// The live ones. Where there is no room for all, those that have done most.
    pub tasks: Vec<TaskRow>,
    /// Most time first.
    pub stalls: Vec<Stall>,
    pub fibers: Vec<FiberRow>,
    #[serde(skip)]
    pub cycles: Vec<TaskCycle>,
    /// The latest long stalls of each worker that has had any.
    #[serde(skip)]
    pub recent_stalls: Vec<(Pid, Tid, Vec<RecentStall>)>,
}

impl AsyncSnapshot {
    pub fn append(&mut self, mut other: Self) {
        self.runtimes.append(&mut other.runtimes);
        self.futures.append(&mut other.futures);
        self.tasks.append(&mut other.tasks);
        self.stalls.append(&mut other.stalls);
        self.fibers.append(&mut other.fibers);
        self.cycles.append(&mut other.cycles);
        self.recent_stalls.append(&mut other.recent_stalls);
    }

    /// For a trace that sees only a few of the calls, so that their count means nothing.
    pub fn forget_calls(&mut self) {
        let futures = self.futures.iter_mut().map(|row| &mut row.figures.calls);
        let tasks = self.tasks.iter_mut().map(|row| &mut row.figures.calls);
        let fibers = self.fibers.iter_mut().map(|row| &mut row.calls);
        for calls in futures.chain(tasks).chain(fibers) {
            *calls = None;
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct RuntimeRow {
    pub pid: Pid,
    pub name: String,
    pub hidden_because: Option<String>,
    pub no_census_because: Option<String>,
    /// Without a census, those that have been seen to run a task.
    pub workers: u64,
    pub censuses: u64,
    pub longest_census_ns: Option<Nanos>,
    /// How many tasks were alive at the latest census.
    pub live: Option<u64>,
    pub unlisted_tasks: u64,
    /// These take `--polls`.
    pub poll_time: Option<Distribution>,
    pub wake_to_poll: Option<Distribution>,
}

/// What a task has done, or all tasks of one future.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TaskFigures {
    /// The CPU time, as estimated from samples.
    pub cpu_ns: Option<Nanos>,
    pub calls: Option<u64>,
    /// How long its thread was asleep in those calls.
    pub blocked_ns: Option<Nanos>,
    /// The rest takes `--polls`.
    pub polls: Option<u64>,
    pub wakes: Option<u64>,
    pub busy_ns: Option<Nanos>,
    /// How long it has waited in the runtime's queue.
    pub scheduled_ns: Option<Nanos>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FutureRow {
    pub pid: Pid,
    /// `None` for the tasks that ended before anything named them.
    pub name: Option<String>,
    pub place: Option<String>,
    pub blocking: bool,
    pub spawned_at: Option<SiteName>,
    /// Without `--polls`, a brief task that makes no call is never seen.
    pub seen: u64,
    pub live: Option<u64>,
    pub oldest_ns: Option<Nanos>,
    /// The commonest first.
    pub waiting: Vec<WaitGroup>,
    #[serde(flatten)]
    pub figures: TaskFigures,
    pub poll_time: Option<Distribution>,
    pub wake_to_poll: Option<Distribution>,
    #[serde(skip)]
    pub growth: Growth,
    /// The ids of the live tasks, the oldest first. A long list is cut.
    #[serde(skip)]
    pub ids: Vec<TaskId>,
}

impl FutureRow {
    pub fn title(&self) -> String {
        let name = self.name.as_deref().unwrap_or("(not named)");
        match self.place.as_deref() {
            None if self.blocking => format!("{name} (blocking)"),
            place => crate::model::task::future_title(name, place),
        }
    }
}

/// Live tasks of one future that are doing the same.
#[derive(Clone, Debug, Serialize)]
pub struct WaitGroup {
    /// As [`TaskRow::doing`] has it.
    pub on: String,
    pub tasks: u64,
    /// How many of them wait until a deadline at the latest, and have not been seen to repeat that.
    #[serde(skip)]
    pub with_timeout: u64,
    #[serde(skip)]
    pub is_examined: bool,
    #[serde(skip)]
    pub has_socket: bool,
    pub awaits: Arc<[FrameSnapshot]>,
}

/// How the number of a future's live tasks has risen, from census to census.
#[derive(Clone, Copy, Debug, Default)]
pub struct Growth {
    /// How many were alive at the first census.
    pub from: u64,
    pub peak: u64,
    /// How many censuses have found a new peak, and when the first and the last of them were.
    pub rises: u64,
    pub first_rise: Nanos,
    pub last_rise: Nanos,
    /// How many have ended that had lived from one census to the next.
    pub ended: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct TaskRow {
    pub pid: Pid,
    pub id: TaskId,
    /// The thread that blocks on it, if it was not spawned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_on: Option<Tid>,
    pub future: Option<Arc<str>>,
    pub place: Option<Arc<str>>,
    #[serde(serialize_with = "state_name")]
    pub state: TaskState,
    /// Since it was first seen.
    pub age_ns: Nanos,
    /// It is older than the trace.
    pub at_least: bool,
    /// Any of these would wake it. `None` unless it is idle, and has been examined.
    pub waits: Option<Vec<TaskWaitRow>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<Addr>,
    #[serde(flatten)]
    pub figures: TaskFigures,
}

impl TaskRow {
    /// `running`, `socket or timer`, or `unknown` if it waits and could not be examined.
    pub fn doing(&self) -> String {
        let mut kinds: Vec<_> = self.waits.iter().flatten().map(|wait| wait.on.name()).collect();
        kinds.sort_unstable();
        kinds.dedup();
        match &self.waits {
            None if self.state == TaskState::Idle => "unknown".into(),
            None => self.state.name().into(),
            Some(_) if kinds.is_empty() => "nothing that is known".into(),
            Some(_) => kinds.join(" or "),
        }
    }

    /// `task 17 (svc::refresh)`.
    pub fn label(&self) -> String {
        format!("{} ({})", self.short_label(), self.future.as_deref().unwrap_or("?"))
    }

    pub fn short_label(&self) -> String {
        match self.block_on {
            Some(tid) => format!("block_on in thread {tid}"),
            None => format!("task {}", self.id),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct TaskWaitRow {
    #[serde(serialize_with = "wait_name")]
    pub on: WaitKind,
    /// The address of the lock or the semaphore that it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addr: Option<Addr>,
    /// The one that is being joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    /// The program's own frames on the way there, innermost first.
    pub awaits: Arc<[FrameSnapshot]>,
}

/// `mutex 0x55d0 in svc::transfer at src/bank.rs:31`.
impl fmt::Display for TaskWaitRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.on.name())?;
        match (self.addr, self.task) {
            (Some(addr), _) => write!(f, " {addr}")?,
            (_, Some(id)) => write!(f, " {id}")?,
            _ => {}
        }
        self.awaits.first().map_or(Ok(()), |frame| write!(f, " in {}", frame.text))
    }
}

/// Tasks that wait for each other, each for the next.
#[derive(Clone, Debug)]
pub struct TaskCycle {
    pub pid: Pid,
    pub since: Nanos,
    pub members: Vec<TaskRow>,
    /// How many others can never go on because of them.
    pub behind: u64,
}

/// The times that tasks have kept a worker to themselves, at one place in the code.
#[derive(Clone, Debug, Serialize)]
pub struct Stall {
    pub pid: Pid,
    pub cause: StallCause,
    /// The call or the role of the futex, unless it was computing.
    pub on: Option<String>,
    pub site: Option<SiteName>,
    pub stack: Vec<FrameSnapshot>,
    pub count: u64,
    /// Asleep, or computing.
    pub total_ns: Nanos,
    pub worst: WorstStall,
    /// A long list is cut.
    pub tasks: Vec<TaskId>,
    pub tids: Vec<Tid>,
    /// The most tasks that a census has found ready to run meanwhile.
    pub most_ready: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum StallCause {
    Sleep,
    Lock,
    /// A wait for another thread: a join, a channel or a condvar.
    Wait,
    Dns,
    /// Any other call.
    Io,
    Computing,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct WorstStall {
    pub ts: Nanos,
    pub task: TaskId,
    pub future: Option<String>,
    pub length_ns: Nanos,
    /// A poll is noticed some milliseconds in, so its parts add up to less than its length.
    pub computing_ns: Option<Nanos>,
    pub blocked_ns: Option<Nanos>,
    pub queued_ns: Option<Nanos>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FiberRow {
    pub pid: Pid,
    /// The start of its stack.
    pub fiber: Addr,
    pub calls: Option<u64>,
    /// On the timer.
    pub samples: u64,
    /// How often it was next seen on another thread.
    pub moves: u64,
    /// The threads that the fiber has run on, in the order in which it came to them.
    pub threads: Vec<String>,
}

fn state_name<S: serde::Serializer>(state: &TaskState, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(state.name())
}

fn wait_name<S: serde::Serializer>(kind: &WaitKind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(kind.name())
}
