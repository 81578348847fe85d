//! All that is known at one moment, as plain data. Serialized, it is `report --json`.
//!
//! Text from the traced program is already escaped here. What is not known is `None`, never zero.

mod limits;
mod locks;
mod memory;
mod process;
mod thread;

use std::cmp::Reverse;
use std::fmt;

use serde::{Serialize, Serializer};

pub use limits::ThreadLimits;
pub use locks::{LockRole, LockSnapshot};
pub use memory::{MemorySnapshot, RegionSnapshot};
pub use process::{Pause, ProcessSnapshot};
pub use thread::{Group, Groups, Overflow, StackKind, ThreadSnapshot, ThreadState, WaitSnapshot};

pub use super::findings::Finding;
use super::stats::Waits;
use super::{Model, Role, Summary, View, findings};
use crate::escape::Escaped;
use crate::record::{Backend, Ending, Nanos, Pid, Session, Tid};
use crate::syscall;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Snapshot {
    pub backend: Option<&'static str>,
    pub command: Vec<String>,
    pub duration_ns: Nanos,
    pub events: u64,
    pub lost: u64,
    /// False when anything was lost or cut.
    pub complete: bool,
    #[serde(skip)]
    pub has_all_calls: bool,
    /// What makes the figures less than they seem.
    pub warnings: Vec<String>,

    pub findings: Vec<Finding>,
    /// In order of birth.
    pub threads: Vec<ThreadSnapshot>,
    /// Every thread by name, also those that `threads` has no room for.
    pub groups: Vec<Group>,
    pub scheduler: Scheduler,
    pub processes: Vec<ProcessSnapshot>,
    /// Most wait time first.
    pub locks: Vec<LockSnapshot>,
    pub lock_roles: Vec<LockRole>,
    /// Largest peak first.
    pub memory: Vec<MemorySnapshot>,
    pub regions: Vec<RegionSnapshot>,
    pub limits: Vec<ThreadLimits>,
    /// `None` unless faults were traced.
    pub faults: Option<Vec<Faults>>,
    /// Most time first.
    pub syscalls: Vec<SyscallRow>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Scheduler {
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
    fn of(waits: &Waits) -> Self {
        Self {
            run_queue_wait: waits.run_queue.distribution(),
            time_slice: waits.time_slice.distribution(),
            mutex_wait: waits.mutex.distribution(),
            condvar_wait: waits.condvar.distribution(),
        }
    }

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
    /// Those that are not empty, in order.
    pub buckets: Vec<Bucket>,
}

/// The values from half of `below_ns` up to it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bucket {
    pub below_ns: Nanos,
    pub count: u64,
}

/// Another task, and how often it did something. With no `tid` it is untraced, and with no `name` too, unknown.
#[derive(Clone, Debug, Serialize)]
pub struct Peer {
    pub tid: Option<Tid>,
    pub name: Option<String>,
    pub count: u64,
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
pub struct Faults {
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

#[derive(Clone, Debug, Serialize)]
pub struct SyscallRow {
    pub name: String,
    pub calls: u64,
    pub errors: u64,
    pub time_ns: Nanos,
}

impl<V: View> Model<V> {
    /// Complete only for a model that [wants statistics](super::Wants::statistics).
    pub fn snapshot(&self) -> Snapshot {
        let (world, session) = (&self.world, self.world.session.as_deref());
        let mut threads: Vec<_> =
            self.tasks.values().map(|task| ThreadSnapshot::of(task, world)).collect();
        threads.extend(world.history.threads.iter().cloned());
        threads.sort_by_key(|thread| thread.serial);
        let mut groups = world.history.unlisted.clone();
        threads.iter().for_each(|thread| groups.add(thread));

        let live = world
            .processes
            .values()
            .map(|process| ProcessSnapshot::of(&process.borrow(), world, world.now));
        let mut processes: Vec<_> = live.chain(world.history.processes.iter().cloned()).collect();
        processes.sort_by_key(|process| (Reverse(process.memory.peak_bytes), process.pid));
        let (locks, lock_roles) = locks::ranked(self);

        let mut snapshot = Snapshot {
            backend: session.map(|session| session.backend.name()),
            command: session
                .iter()
                .flat_map(|session| &session.command)
                .map(|arg| Escaped(arg).to_string())
                .collect(),
            duration_ns: world.now.saturating_sub(world.wants.since),
            events: world.stats.events,
            lost: world.lost,
            complete: Summary { lost: world.lost, ending: world.ending.unwrap_or(Ending::Stopped) }
                .is_complete(),
            has_all_calls: session.is_some_and(|session| session.sees_all_calls),
            warnings: self.warnings(),
            findings: Vec::new(),
            threads,
            groups: groups.ranked(),
            scheduler: Scheduler {
                cpu_count: session.map(|session| session.cpus),
                histograms: Histograms::of(&world.stats.waits),
                spawn_call: world.stats.spawn_call.distribution(),
                spawn_latency: world.stats.spawn_latency.distribution(),
            },
            locks,
            lock_roles,
            memory: processes.iter().map(|process| process.memory.clone()).collect(),
            regions: processes
                .iter_mut()
                .flat_map(|process| std::mem::take(&mut process.regions))
                .collect(),
            limits: processes.iter().filter_map(|process| process.limits.clone()).collect(),
            processes,
            faults: session.filter(|session| session.sees_faults).map(|_| self.faults()),
            syscalls: self.syscalls(),
        };
        snapshot.findings = findings::find(&snapshot);
        snapshot
    }

    fn warnings(&self) -> Vec<String> {
        let world = &self.world;
        let session = |test: fn(&Session) -> bool| world.session.as_deref().is_some_and(test);
        let (lost, unlisted) = (world.lost, world.history.unlisted_processes);
        [
            (lost > 0, format!("{lost} events were lost, so figures are off and some findings are left out; try a larger --buffer-size, or -e trace=none")),
            (world.ending == Some(Ending::Cut), "the trace is cut short or damaged, and what is missing is not counted".into()),
            (session(|session| !session.sees_all_calls), "calls that -e left out are not counted, unless roles need them".into()),
            (session(|session| session.backend == Backend::Ptrace), "ptrace stops the program at every call, which distorts lock and scheduler figures".into()),
            (session(|session| !session.sees_switches), "context switches could not be seen; `tracer doctor` says why".into()),
            (session(|session| session.sees_switches && !session.sees_wakes), "wake-ups could not be seen, so the wait after one counts as blocked".into()),
            (unlisted > 0, format!("the {unlisted} smallest processes that ended are not listed")),
        ]
        .into_iter()
        .filter_map(|(applies, warning)| applies.then_some(warning))
        .collect()
    }

    fn faults(&self) -> Vec<Faults> {
        let of_process = |(&pid, stats): (&Option<Pid>, &super::stats::FaultStats)| {
            let rows = stats.seen.iter().map(|(&(role, kind), &count)| FaultRow {
                role,
                kind: kind.map(|kind| kind.name()),
                count,
            });
            let mut seen: Vec<_> = rows.collect();
            seen.sort_by_key(|row| Reverse(row.count));
            Faults { pid, minor: stats.kernel_minor, major: stats.kernel_major, seen }
        };
        self.world.stats.faults.iter().map(of_process).collect()
    }

    fn syscalls(&self) -> Vec<SyscallRow> {
        let calls = self.world.stats.calls.iter();
        let mut rows: Vec<_> = calls
            .map(|(&nr, row)| SyscallRow {
                name: syscall::name(nr).into(),
                calls: row.calls,
                errors: row.errors,
                time_ns: row.time,
            })
            .collect();
        rows.sort_by(|a, b| (b.time_ns, &a.name).cmp(&(a.time_ns, &b.name)));
        rows
    }
}
