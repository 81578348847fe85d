//! What happened, with no interpretation. Sources yield Records, and recordings store them.
//!
//! These types are also the recording format: postcard writes fields and variants by position.
//! Any change to them, even a new variant, needs a new format version.

mod buffer;
mod memory;
mod name;
mod process;
mod recalled;
mod session;
mod shortcut;
mod signal;
mod sink;
mod source;
mod stack;

use serde::{Deserialize, Serialize};

pub use buffer::RecordBuf;
pub use memory::{Memory, MemoryBuf};
pub use name::Name;
pub use process::{
    Area, Backing, FoundStack, FoundState, FoundThread, Limits, Prot, Resident, file_id,
};
pub use recalled::{Recalled, RecalledCall, RecalledPurpose, RecalledRegion, RecalledSpan};
pub use session::{Backend, Ending, Session};
pub use signal::{Disposition, SigInfo};
pub use sink::Sink;
pub use source::{Flow, Source};
pub use stack::{Frame, StackSample};

/// Nanoseconds since the trace began, or a span of them.
pub type Nanos = u64;
/// Ids are those of the tracer's own pid namespace.
pub type Pid = u32;
pub type Tid = u32;

pub const PAGE: u64 = 4096;
/// The size and alignment of each heap of a glibc malloc arena.
pub const MALLOC_HEAP: u64 = 64 << 20;

/// One fact about one thread. Facts about the whole trace have `pid` and `tid` zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record<'a> {
    pub ts: Nanos,
    pub pid: Pid,
    pub tid: Tid,
    #[serde(borrow)]
    pub fact: Fact<'a>,
}

impl<'a> Record<'a> {
    pub fn global(ts: Nanos, fact: Fact<'a>) -> Self {
        Self { ts, pid: 0, tid: 0, fact }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact<'a> {
    /// Always first.
    Begin(Box<Session>),
    /// Last, unless the trace was cut.
    Finish(Ending),
    /// Time has passed, and nothing older is still to come.
    Tick,
    /// Records are missing here. If any was `vital`, what is known of threads and memory may be stale.
    Lost {
        count: u64,
        vital: bool,
    },

    Enter {
        nr: Sysno,
        args: [u64; 6],
        sp: u64,
        #[serde(borrow)]
        memory: Memory<'a>,
    },
    /// `memory` also holds what could not be read at the entry. `ret` may be an `ERESTART` code.
    Exit {
        nr: Sysno,
        ret: i64,
        #[serde(borrow)]
        memory: Memory<'a>,
    },

    /// Comes between the entry and the exit of the call, and before any Record of the child.
    Fork {
        child_pid: Pid,
        child_tid: Tid,
    },
    /// A new image, whose `Mapped` Records follow. The thread that was `old_tid` is now the leader.
    Exec {
        old_tid: Tid,
        path: &'a [u8],
        brk: u64,
    },
    Rename(Name),
    /// The thread is ending with this wait status. Its last switch may still follow.
    End {
        status: i32,
    },

    /// A process was looked at as it ran. Its `Mapped`, `Peeked`, `OwnId` and `Found` Records follow, in that order.
    Survey {
        brk: Option<u64>,
    },
    Mapped(#[serde(borrow)] Area<'a>),
    /// The first word of a surveyed block that is aligned like a malloc heap.
    Peeked {
        addr: u64,
        word: u64,
    },
    Found(Box<FoundThread>),
    /// The process is no longer traced, because it gained privileges.
    Released,

    SwitchOut {
        cpu: u16,
        reason: SwitchReason,
        next: Option<Task>,
        clocks: Option<Clocks>,
    },
    SwitchIn {
        cpu: u16,
    },
    /// `by` is a traced thread. An interrupt or an untraced task has no name here.
    Wake {
        by: Option<Tid>,
        cpu: u16,
    },

    /// The kernel took a signal for this thread or its process. An `ignored` one is never delivered.
    SignalSent {
        info: SigInfo,
        by: Option<Tid>,
        ignored: bool,
    },
    Signal {
        info: SigInfo,
        sp: u64,
        disposition: Disposition,
    },

    /// `major` is `None` where only the next `FaultTotals` can tell.
    Fault {
        addr: u64,
        access: Option<Access>,
        present: Option<bool>,
        major: Option<bool>,
    },
    /// The kernel's counters for this thread, which include the faults that it took inside calls.
    FaultTotals {
        minor: u64,
        major: u64,
    },

    /// The stack at the thread's next `Enter` or `Signal`. The symbolizer turns it into a `Backtrace`.
    Stack(#[serde(borrow)] StackSample<'a>),
    /// Defines a backtrace, innermost frame first. An id may be defined again.
    Frames {
        id: u32,
        frames: Vec<Frame>,
    },
    Backtrace {
        id: u32,
    },
    /// `addr` lies in this static variable.
    Variable {
        addr: u64,
        name: &'a str,
    },

    Limits(Box<Limits>),
    Resident(Box<Resident>),

    /// Stands in for Records that a flight recorder has dropped.
    Recalled(Box<Recalled>),
    /// A daemon's bare account of a thread. Its client makes a survey of those of one process.
    Sighted {
        thread: Box<FoundThread>,
        ip: u64,
        fp: u64,
    },

    /// Thread `tid` of this process goes by `own` in its own pid namespace.
    OwnId {
        tid: Tid,
        own: Tid,
    },
}

impl Fact<'_> {
    /// Whether a user would count it as something that happened: a call counts once.
    pub fn is_event(&self) -> bool {
        use Fact::*;
        matches!(
            self,
            Enter { .. }
                | Fork { .. }
                | Exec { .. }
                | Rename(_)
                | End { .. }
                | SwitchOut { .. }
                | SwitchIn { .. }
                | Wake { .. }
                | Signal { .. }
                | Fault { .. }
        )
    }
}

/// A system call's number, and the table that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Sysno {
    Native(u32),
    /// A 32-bit call, whose number means something else.
    Compat(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SwitchReason {
    /// Still runnable, which includes a yield.
    Preempted,
    Blocked,
    Exited,
    /// Held by ptrace on our behalf: the program would not have stopped here.
    Observed,
}

/// The task that took over a CPU. It need not be traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub tid: Tid,
    /// Given for untraced tasks, where we may know it.
    pub name: Option<Name>,
}

/// The scheduler's own totals for a thread since its birth, as in `/proc/TID/schedstat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clocks {
    pub running: Nanos,
    pub runnable: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    Execute,
}

/// The same encoding as serde gives a slice, but in one copy rather than byte by byte.
fn as_bytes<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}
