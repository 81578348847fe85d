//! All that is known at one moment, as plain data. Serialized, it is most of `report --json`.
//!
//! Text from the traced program is already escaped here. What is not known is `None`, never zero.

mod blame;
mod holders;
mod limits;
mod locks;
mod memory;
mod process;
mod thread;

use std::fmt;
use std::hash::{Hash, Hasher};

pub use blame::{Culprit, Leak, Rise};
pub use holders::{
    Blocker, Chain, ChainLink, Doing, HolderRow, Inspected, Party, Relation, ThreadCycle,
};
pub use limits::{DescriptorLimit, Limit, ThreadLimits};
pub use locks::{LockOwner, LockRole, LockSnapshot, RecentStall, SiteRow};
pub use memory::{ByRole, MemorySnapshot, RegionSnapshot, ResidentSample, ThreadCost};
pub use process::{Death, ExitStatus, Pause, ProcessSnapshot, SignalStream, Throttled};
use serde::{Serialize, Serializer};
pub use thread::{
    Blocked, FutexWait, Group, Groups, Overflow, StackKind, ThreadSnapshot, ThreadState,
    WaitSnapshot,
};
use tracer_record::{Nanos, Pid, TaskId, Tid, Trigger};

use super::Visibility;
use super::role::Role;
use crate::analyses::Reports;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Snapshot {
    pub backend: Option<&'static str>,
    pub command: Vec<String>,
    /// How the command, or the one process that was attached to, has ended.
    #[serde(flatten)]
    pub exit: ExitStatus,
    /// The tracer was told to stop, and may have ended the command itself.
    #[serde(skip)]
    pub was_stopped: bool,
    pub duration_ns: Nanos,
    pub events: u64,
    pub lost: u64,
    /// False when anything was lost or cut.
    pub complete: bool,
    /// It was traced with `--light`.
    pub light: bool,
    #[serde(skip)]
    pub visibility: Visibility,
    /// Where the names of the command's Rust code come from, at worst.
    #[serde(skip)]
    pub names: Names,
    /// Why a daemon has saved this dump.
    #[serde(skip)]
    pub triggers: Vec<Trigger>,
    /// What makes the figures less than they seem.
    pub warnings: Vec<String>,
    /// The faults that this trace could not have shown.
    pub unchecked: Vec<String>,

    /// In order of birth.
    pub threads: Vec<ThreadSnapshot>,
    /// Every thread by name, also those that `threads` has no room for.
    pub groups: Vec<Group>,
    pub scheduler: SchedulerSnapshot,
    pub processes: Vec<ProcessSnapshot>,
    /// Most wait time first.
    pub locks: Vec<LockSnapshot>,
    pub lock_roles: Vec<LockRole>,
    /// Why the slowest waits were long, idle ones aside. The slowest first.
    pub chains: Vec<Chain>,
    #[serde(skip)]
    pub cycles: Vec<ThreadCycle>,
    /// Largest peak first.
    pub memory: Vec<MemorySnapshot>,
    pub regions: Vec<RegionSnapshot>,
    pub limits: Vec<ThreadLimits>,
    /// `None` unless faults were traced.
    pub faults: Option<Vec<FaultSnapshot>>,
    /// Most time first.
    pub syscalls: Vec<SyscallRow>,
    /// How many calls `-e inject=` has tampered with.
    pub injected: u64,
    #[serde(flatten)]
    pub analyses: Reports,
    /// The tasks that `--task` names.
    #[serde(skip)]
    pub chosen_tasks: Vec<TaskId>,
}

impl Snapshot {
    /// Whether a thread has waited for something that it would take symbols to tell from a lock.
    pub fn has_hidden_locks(&self) -> bool {
        self.locks.iter().any(LockSnapshot::is_hidden_by_stripping)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct SchedulerSnapshot {
    pub cpu_count: Option<u32>,
    #[serde(flatten)]
    pub histograms: Histograms,
    /// How long a clone took, and how long from its start until the child first ran.
    pub spawn_call: Option<Distribution>,
    pub spawn_latency: Option<Distribution>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Histograms {
    pub run_queue_wait: Option<Distribution>,
    pub time_slice: Option<Distribution>,
    pub mutex_wait: Option<Distribution>,
    pub condvar_wait: Option<Distribution>,
}

impl Histograms {
    pub fn titled(&self) -> [(&'static str, Option<&Distribution>); 4] {
        [
            ("run-queue wait", self.run_queue_wait.as_ref()),
            ("time slice", self.time_slice.as_ref()),
            ("mutex wait", self.mutex_wait.as_ref()),
            ("condvar wait", self.condvar_wait.as_ref()),
        ]
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Distribution {
    pub count: u64,
    pub sum_ns: Nanos,
    pub p50_ns: Nanos,
    pub p90_ns: Nanos,
    pub p99_ns: Nanos,
    pub max_ns: Nanos,
    /// The buckets that are not empty, in order.
    pub buckets: Vec<Bucket>,
}

/// The values from half of `below_ns` up to it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bucket {
    pub below_ns: Nanos,
    pub count: u64,
}

/// Another thread, and how often it did something. With no `tid` it is untraced, and with no `name` too, unknown.
#[derive(Clone, Debug, Serialize)]
pub struct Peer {
    pub tid: Option<Tid>,
    pub name: Option<String>,
    pub count: u64,
    /// For a lock: how long this thread has waited for it, or how long the waits were that it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_ns: Option<Nanos>,
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, self.tid) {
            (name, Some(tid)) => write!(f, "{}[{tid}]", name.as_deref().unwrap_or("?")),
            (Some(name), None) => write!(f, "{name} (untraced)"),
            (None, None) => f.write_str("interrupt or untraced task"),
        }
    }
}

/// Written as `"0x..."`, since JSON numbers cannot hold every address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Addr(pub u64);

impl From<u64> for Addr {
    fn from(addr: u64) -> Self {
        Self(addr)
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl Serialize for Addr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Extent {
    pub start: Addr,
    pub end: Addr,
}

impl From<std::ops::Range<u64>> for Extent {
    fn from(range: std::ops::Range<u64>) -> Self {
        Self { start: Addr(range.start), end: Addr(range.end) }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct FaultSnapshot {
    /// `None` for the sum of the processes that there was no room for.
    pub pid: Option<Pid>,
    /// The kernel's counts, as in `getrusage`. They include faults taken inside calls, which `seen` does not.
    pub minor: Option<u64>,
    pub major: Option<u64>,
    pub seen: Vec<FaultRow>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FaultRow {
    pub role: Option<Role>,
    pub kind: Option<&'static str>,
    pub count: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct SyscallRow {
    pub name: String,
    pub calls: u64,
    pub errors: u64,
    pub time_ns: Nanos,
    #[serde(skip)]
    pub shortest_ns: Nanos,
    #[serde(skip)]
    pub longest_ns: Nanos,
}

/// Where the names of Rust code come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Names {
    #[default]
    Symbols,
    Inferred,
    /// It is stripped, and the release that made the recording inferred nothing.
    Missing,
}

/// One function of a stack.
#[derive(Clone, Debug, Serialize)]
pub struct FrameSnapshot {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// Where a function that has no symbol begins in its module.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<Addr>,
    /// Its function, file and line were worked out, and not read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inferred: bool,
    /// Its function, or else its label or its offset as a report prints them.
    #[serde(skip)]
    pub identity: Option<String>,
    /// Its file, with its package.
    #[serde(skip)]
    pub source: Option<String>,
    /// As a report prints it.
    #[serde(skip)]
    pub text: String,
}

/// A place in the code. JSON has it in full, and people are shown it short.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SiteName {
    pub full: String,
    pub short: String,
    /// As [`FrameSnapshot::identity`].
    pub function: Option<String>,
    /// The function, or a path in the module that its label is of.
    pub path: String,
    /// Its file, with its package.
    pub source: Option<String>,
}

/// The other fields follow from these.
impl Hash for SiteName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.full, &self.short).hash(state);
    }
}

impl fmt::Display for SiteName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.short)
    }
}

impl Serialize for SiteName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.full)
    }
}
