//! The account of time in a snapshot.

use std::fmt;

use serde::{Serialize, Serializer};
use tracer_record::units::Count;
use tracer_record::{Nanos, Pid, TaskId, Tid};

pub use super::path::Party;
use super::requests::{Outage, RequestReport, SilentConnections};
use super::step::Step;
use crate::model::Backtrace;
use crate::model::snapshot::FrameSnapshot;

#[derive(Clone, Debug, Default, Serialize)]
pub struct TimeReport {
    /// These add up to the length of the run. The largest come first, here and in `awaits`.
    pub critical_path: Vec<StepRow>,
    pub awaits: Vec<AwaitRow>,
    /// In order of time.
    pub phases: Vec<Phase>,
    #[serde(flatten)]
    pub requests: RequestReport,
    /// The process at which the path ends.
    #[serde(skip)]
    pub pid: Pid,
    /// The path in order of time. Brief legs may be missing.
    #[serde(skip)]
    pub legs: Vec<Leg>,
    #[serde(skip)]
    pub present: Present,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Doing {
    Cpu,
    Kernel,
    Queued,
    Sleep,
    Timer,
    Socket,
    File,
    FileLock,
    Pipe,
    Child,
    Lock,
    Semaphore,
    Channel,
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepRow {
    pub doing: Doing,
    pub on: Option<String>,
    pub stack: Vec<FrameSnapshot>,
    pub time_ns: Nanos,
    /// How many waits it was, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The function to show for it.
    #[serde(skip)]
    pub function: Option<String>,
    /// It is a server's wait for its next client or request.
    #[serde(skip)]
    pub is_for_clients: bool,
    #[serde(skip)]
    pub has_own_code: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct AwaitRow {
    pub pid: Pid,
    pub future: Option<String>,
    pub tasks: u64,
    #[serde(flatten)]
    pub step: StepRow,
    /// Whether a task that waits like this has work in hand, which a ticker or an idle actor has not.
    #[serde(skip)]
    pub delays_work: bool,
    /// The part of its time in which a client was waiting for the task's answer.
    #[serde(skip)]
    pub for_clients_ns: Nanos,
    /// For a lock or a semaphore, what its holders have awaited meanwhile.
    #[serde(skip)]
    pub holders: Vec<StepRow>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Phase {
    pub from_ns: Nanos,
    pub to_ns: Nanos,
    /// How many CPUs were in use, on average.
    pub parallelism: f64,
    #[serde(flatten)]
    pub step: StepRow,
}

/// A time for which the path stays with one thread or task, and its main step there.
#[derive(Clone, Debug)]
pub struct Leg {
    pub from_ns: Nanos,
    pub to_ns: Nanos,
    pub by: Party,
    pub step: StepRow,
}

/// The long waits that go on at the end of the trace, or did as their process was ended.
#[derive(Clone, Debug, Default)]
pub struct Present {
    pub stuck: Vec<StuckWait>,
    pub full_pools: Vec<FullPool>,
    pub dead_runtimes: Vec<DeadRuntime>,
    pub outages: Vec<Outage>,
    pub silent_connections: Vec<SilentConnections>,
}

/// Waits at one place, for something that somebody owes.
#[derive(Clone, Debug)]
pub struct StuckWait {
    pub pid: Pid,
    pub parties: Vec<Party>,
    /// Its time is that of the oldest.
    pub step: StepRow,
    pub since: Nanos,
    pub at_least: bool,
    pub timeout: Timeout,
    pub owed: Owed,
    /// The program's main thread waits for one of them.
    pub stops_main: bool,
    /// How many clients do.
    pub clients: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timeout {
    None,
    /// With the time that is left, if that is known.
    Some(Option<Nanos>),
    Unknown,
}

/// What would end a wait.
#[derive(Clone, Debug)]
pub enum Owed {
    Reply,
    Connection,
    /// The peer has to read.
    Room,
    FileLock,
    /// The lock has no holder that could be found.
    Unlock,
    /// A lock of threads, whose holder is not known.
    Release,
    /// The runtime's only thread is the one that waits, so it polls no timer or socket.
    Driver,
    /// A task that is ready needs the very thread that waits.
    Thread {
        task: TaskId,
        future: Option<String>,
    },
    /// A task has the lock or the permit: in a future that it does not poll, or else as it waits for another.
    Permit {
        task: TaskId,
        future: Option<String>,
        stack: Vec<FrameSnapshot>,
        is_unpolled: bool,
    },
}

/// Clients wait, and every thread that serves them is in a long wait.
#[derive(Clone, Debug)]
pub struct FullPool {
    pub pid: Pid,
    pub listener: String,
    pub waiting: u64,
    pub since: Nanos,
    /// The threads by what they wait for, most first.
    pub occupants: Vec<(Vec<Party>, StepRow)>,
}

/// A forked child waits for a runtime whose workers have stayed in its parent.
#[derive(Clone, Debug)]
pub struct DeadRuntime {
    pub pid: Pid,
    pub wait: StepRow,
    pub fork: Option<StepRow>,
}

/// `thread 7`, `task 17`.
impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Thread(tid) => write!(f, "thread {tid}"),
            Self::Task(_, id) => write!(f, "task {id}"),
        }
    }
}

impl Party {
    /// The threads and the tasks among them.
    pub fn split(parties: &[Self]) -> (Vec<Tid>, Vec<TaskId>) {
        let (mut tids, mut tasks) = (Vec::new(), Vec::new());
        for party in parties {
            match *party {
                Self::Thread(tid) => tids.push(tid),
                Self::Task(_, id) => tasks.push(id),
            }
        }
        (tids, tasks)
    }
}

impl Present {
    pub(super) fn append(&mut self, mut other: Self) {
        self.stuck.append(&mut other.stuck);
        self.full_pools.append(&mut other.full_pools);
        self.dead_runtimes.append(&mut other.dead_runtimes);
        self.outages.append(&mut other.outages);
        self.silent_connections.append(&mut other.silent_connections);
    }
}

impl Doing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Kernel => "kernel",
            Self::Queued => "queued",
            Self::Sleep => "sleep",
            Self::Timer => "timer",
            Self::Socket => "socket",
            Self::File => "file",
            Self::FileLock => "file-lock",
            Self::Pipe => "pipe",
            Self::Child => "child",
            Self::Lock => "lock",
            Self::Semaphore => "semaphore",
            Self::Channel => "channel",
            Self::Unknown => "unknown",
        }
    }
}

impl Serialize for Doing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl StepRow {
    pub(super) fn new(step: &Step, stack: Option<&Backtrace>, time_ns: Nanos) -> Self {
        let culprit = stack.and_then(|stack| stack.culprit(0, 0));
        let is_cpu = matches!(step.doing, Doing::Cpu | Doing::Kernel);
        let frames = stack.map(Backtrace::describe_own).unwrap_or_default();
        let function = match culprit {
            Some(culprit) if is_cpu || !culprit.is_own => Some(culprit.name),
            _ => stack.and_then(Backtrace::site).map(|site| site.to_string()),
        };
        Self {
            doing: step.doing,
            on: step.on.describe(),
            stack: frames,
            time_ns,
            count: None,
            function,
            is_for_clients: step.is_for_clients(),
            has_own_code: stack.is_some_and(Backtrace::has_own_code),
        }
    }

    pub(super) fn counting(self, count: u64) -> Self {
        Self { count: (count > 0).then_some(count), ..self }
    }

    /// What was done, without the place: `5 sleeps`, `waiting for tcp to 10.0.0.7:443`.
    pub fn what(&self) -> String {
        let on = |otherwise| self.on.as_deref().unwrap_or(otherwise);
        match (self.doing, &self.on, self.count) {
            (Doing::Cpu, None, _) => "computing".into(),
            (Doing::Cpu, Some(on), _) => format!("running {on}"),
            (Doing::Kernel, ..) => format!("kernel work for {}", on("its calls")),
            (Doing::Queued, ..) => format!("waiting for {}", on("a CPU")),
            (Doing::Sleep, _, Some(count @ 2..)) => Count(count, "sleep").to_string(),
            (Doing::Sleep, ..) => "a sleep".into(),
            (Doing::Timer, None, _) => "waiting for a timer".into(),
            (Doing::Timer, Some(on), _) => format!("waiting until {on} times out"),
            (Doing::FileLock, ..) => format!("waiting for the lock on {}", on("a file")),
            (Doing::Unknown, None, _) => "unknown".into(),
            (doing, None, _) => format!("waiting for a {}", doing.name()),
            (_, Some(on), _) => format!("waiting for {on}"),
        }
    }

    /// ` in svc::pay at src/pay.rs:7`. A small helper says little, so its caller is given too.
    pub fn place(&self) -> String {
        let Some(function) = &self.function else { return String::new() };
        let is_wait = !matches!(self.doing, Doing::Cpu | Doing::Kernel);
        let callers = self.stack.iter().skip(1);
        let mut others = callers.filter(|it| it.identity != self.stack[0].identity);
        match others.next().filter(|_| is_wait) {
            Some(caller) => format!(" in {function}, from {}", caller.text),
            None => format!(" in {function}"),
        }
    }
}

impl fmt::Display for StepRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.what(), self.place())
    }
}
