//! What happened in a traced program, as plain data. Every other crate speaks in these Records.
//!
//! A source makes them, a recording stores them, and the analysis explains them. [`codec`] says how each
//! is written, and what may be changed here without breaking old recordings. The crate also has the
//! few ways of writing things that all layers share: [`units`], [`escape`], [`code_names`] and [`source_path`].
//!
//! It may not know what a call means, how a Record was captured, or what is made of it.

mod buffer;
mod calls;
pub mod code_names;
pub mod codec;
pub mod escape;
mod heap;
mod inspection;
mod io;
mod message;
mod name;
mod process;
mod raw;
mod sample;
mod sched;
mod session;
mod signal;
mod sink;
mod snippets;
mod source;
pub mod source_path;
mod stack;
mod summary;
mod tampering;
mod task;
mod trigger;
pub mod units;

pub use buffer::RecordBuf;
pub use calls::{Exchange, FoldedCalls, QuickCall, QuickTurn, WholeCall};
pub use codec::{Decoder, Entry, Payload, Unreadable};
pub use heap::{
    Allocator, Collection, CollectionKind, HeapArena, HeapCensus, HeapOwner, HeapRoot, HeapSite,
};
pub use inspection::{FileLock, FullPipe, Gap, Hold, Inspection, Release, ReleaseKind, TaskHold};
pub use io::{FoundDescriptor, FoundSocket, OpenFiles, RingOperation, Socket, Target};
pub use message::{Arrival, Message, Protocol};
pub use name::Name;
pub use process::{
    Area, Backing, Description, Footprint, FoundStack, FoundState, FoundThread, Limits, MemoryMap,
    Prot, Resident, Throttling, Usage, file_id,
};
pub use raw::{Control, OnlyStored, Raw, RawRecord, RawSink};
pub use sample::{MemoryAccess, Sample, SampleKind};
pub use sched::{Clocks, FoldedSwitches, NextThread, SwitchReason};
use serde::{Deserialize, Serialize};
pub use session::{Backend, Ending, Machine, Session};
pub use signal::{Disposition, SigInfo};
pub use sink::Sink;
pub use snippets::{SnippetBuf, Snippets};
pub use source::{Flow, Source};
pub use stack::{
    CodeAddress, Inferred, InferredFrame, ModuleId, OtherRegisters, Registers, SourceFrame,
    StackCopy, StackId,
};
pub use summary::{
    ActivitySummary, CallSummary, MemorySummary, MmapSummary, RegionSummary, SpanSummary,
    Summarizer, ThreadSummary,
};
pub use tampering::Tampering;
pub use task::{
    Census, FoundTask, FutureId, FutureKind, Runtime, Shared, TaskId, TaskState, TaskStep,
    TaskWait, WaitKind,
};
pub use trigger::{Trigger, TriggerCause};

/// Nanoseconds since the trace began, or a span of them.
pub type Nanos = u64;
/// Ids are those of the tracer's own pid namespace.
pub type Pid = u32;
pub type Tid = u32;

/// Any machine's page is a multiple of this.
pub const SMALLEST_PAGE: u64 = 4096;
/// The size and alignment of each heap of a glibc malloc arena.
pub const MALLOC_HEAP: u64 = 64 << 20;
/// The size of such a heap under the tunable `glibc.malloc.hugetlb=2`, in some releases of glibc: four
/// huge pages of 2 MiB.
pub const HUGE_PAGE_MALLOC_HEAP: u64 = 8 << 20;

/// Stands for the wait status of a thread whose own `End` was lost. No real one is negative.
pub const LOST_STATUS: i32 = -1;

/// Something about one thread, at one time. What is about the whole trace has `pid` and `tid` zero.
#[derive(Clone, Debug, PartialEq)]
pub struct Stamped<T> {
    pub ts: Nanos,
    pub pid: Pid,
    pub tid: Tid,
    pub fact: T,
}

impl<T> Stamped<T> {
    pub fn global(ts: Nanos, fact: T) -> Self {
        Self { ts, pid: 0, tid: 0, fact }
    }

    /// Something else about the same thread, at the same time.
    #[inline]
    pub fn with<U>(&self, fact: U) -> Stamped<U> {
        Stamped { ts: self.ts, pid: self.pid, tid: self.tid, fact }
    }
}

pub type Record<'a> = Stamped<Fact<'a>>;

/// All that a recording stores and the analysis reads. What only a live trace needs is [`Raw`] or [`Control`].
#[derive(Clone, Debug, PartialEq)]
pub enum Fact<'a> {
    /// The first Record of every trace.
    Begin(Box<Session>),
    /// The last Record, unless the trace was cut.
    Finish(Ending),
    /// Time has passed, and nothing older is still to come.
    Tick,
    /// Records are missing here: of this process, or with no `pid`, of any. If one was `vital`, what
    /// is known of threads and memory may be stale.
    Lost {
        count: u64,
        vital: bool,
    },

    Enter {
        nr: Sysno,
        args: [u64; 6],
        sp: u64,
        memory: Snippets<'a>,
    },
    /// A call has returned. `memory` also holds what could not be read at the entry. `ret` may be an
    /// `ERESTART` code.
    Exit {
        nr: Sysno,
        ret: i64,
        memory: Snippets<'a>,
    },
    /// In a light trace, in place of an `Exit`: the call that was glimpsed is taken to be over.
    /// A sleep that was drawn from among many short ones stands for `weight` of them.
    CallOver {
        has_slept: bool,
        weight: u32,
    },
    FoldedCalls(Box<FoldedCalls>),
    /// `memory` has at most the call's path or socket address.
    WholeCall {
        call: WholeCall,
        memory: Snippets<'a>,
    },
    /// `name` is the request's, as a [`Message`] has it.
    QuickTurn {
        turn: QuickTurn,
        name: &'a str,
    },
    /// In a light trace: from now on some calls are seen whole, or none are any more.
    Burst {
        is_on: bool,
    },
    /// The descriptors that are no sockets, as a burst begins.
    Files(Vec<FoundDescriptor>),
    /// These two come just before the end of the call that they are about.
    Arrived(Arrival),
    Said {
        protocol: Protocol,
        message: Message<&'a str>,
    },
    /// `-e inject=` has tampered with the call that the thread is in.
    Tampered(Tampering),

    /// The thread has made a thread or a process. This comes between the entry and the exit of the
    /// call, and before any Record of the child.
    Fork {
        child_pid: Pid,
        child_tid: Tid,
    },
    /// A new image, whose `Mapped` Records follow. The thread that made the call is now the leader.
    /// `old_tid` is the id that it had before, or zero if that is not known.
    Exec {
        old_tid: Tid,
        path: &'a [u8],
        brk: u64,
    },
    Rename(Name),
    /// The thread is ending with this wait status. Its last switch may still follow. With
    /// [`LOST_STATUS`], it has ended at some earlier time, during a loss.
    End {
        status: i32,
    },
    /// The process is no longer traced, because it gained privileges.
    Released,

    /// A process was looked at as it ran. Its `Mapped`, `Peeked`, `OwnId` and `Found` Records follow, in that order.
    Survey {
        brk: Option<u64>,
    },
    Mapped(Area<'a>),
    /// The first word of a surveyed block that is aligned like a malloc heap.
    Peeked {
        addr: u64,
        word: u64,
    },
    /// Thread `tid` of this process goes by `own` in its own pid namespace.
    OwnId {
        tid: Tid,
        own: Tid,
    },
    Found(Box<FoundThread>),
    /// In a light trace, which sees no call change them: all areas of the process, as they are about now.
    Remapped(Box<MemoryMap<'a>>),

    SwitchOut {
        cpu: u16,
        reason: SwitchReason,
        next: Option<NextThread>,
        clocks: Option<Clocks>,
    },
    SwitchIn {
        cpu: u16,
    },
    /// The thread has become runnable. `by` is a traced thread. An interrupt or an untraced task has no
    /// name here.
    Wake {
        by: Option<Tid>,
        cpu: u16,
    },

    /// In a light trace: the thread leaves this CPU, and that and its next switches are only added up.
    Folding {
        cpu: u16,
    },
    /// The totals of the switches that were added up. The thread's next Record of the scheduler says
    /// what state it is in.
    Folded(Box<FoldedSwitches>),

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

    /// The thread has taken a page fault. `major` is `None` where only the next `FaultTotals` can tell.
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

    /// Defines a binary or library that stacks pass through. `build_id` is empty if it has none.
    /// `dependencies` are the crates in it that came from a registry or a git repository.
    Module {
        id: ModuleId,
        path: &'a [u8],
        build_id: &'a [u8],
        dependencies: Vec<String>,
    },
    /// Names an address: the functions that were inlined there, and then the one that holds it.
    /// It comes before the stacks that have the address, and may come again with more detail.
    Symbol {
        address: CodeAddress,
        frames: Vec<SourceFrame>,
        inferred: Option<Box<Inferred>>,
    },
    /// Defines a stack, innermost address first. One that `is_cut` lacks its outermost callers.
    Stack {
        id: StackId,
        addresses: Vec<CodeAddress>,
        is_cut: bool,
    },
    /// The thread's next event happens at this stack.
    AtStack {
        id: StackId,
    },
    /// No module, symbol or stack that has been defined so far will be referred to again.
    ForgetStacks,
    /// `addr` lies in this static variable, until its memory is unmapped.
    Variable {
        addr: u64,
        name: &'a str,
    },

    /// One sample of the profile, with its stack.
    Sample {
        stack: StackId,
        sample: Sample,
        /// The stack pointer, or zero if it is not known.
        sp: u64,
    },
    /// The thread's latest sample was of an instruction that has reached this memory.
    Accessed(MemoryAccess),
    /// A buffer that holds only samples has overflowed.
    SamplesLost {
        count: u64,
    },

    /// The process has this async runtime, until its next exec.
    Runtime(Box<Runtime>),
    /// Defines a kind of future, before the process's first Record that refers to it.
    Future(Box<FutureKind>),
    /// The thread's next events are of this task, or with zero of none. Unless `is_async`, the thread is free to block.
    InTask {
        id: TaskId,
        is_async: bool,
    },
    /// A stack has shown which future a task is.
    TaskOf {
        id: TaskId,
        future: FutureId,
    },
    /// A census has found a task that is new or has changed.
    TaskFound(Box<FoundTask>),
    TaskGone {
        id: TaskId,
    },
    Census(Census),
    /// The thread has been in one poll of this task for at least `length`.
    StillPolling {
        id: TaskId,
        length: Nanos,
    },
    /// Under `--polls`. A source gives the task's `vtable`, which becomes a `TaskOf` and a zero.
    TaskStep {
        step: TaskStep,
        id: TaskId,
        vtable: u64,
    },

    /// The process has this many children that were seen to end a while ago, and that it has not waited for.
    Zombies {
        count: u64,
    },
    /// In a light trace: the thread has panicked. `place` is a file and a line, or empty.
    Panicked {
        place: &'a str,
    },

    /// What was learnt of a thread that has long been in its present call.
    Inspected(Box<Inspection>),

    Limits(Box<Limits>),
    Resident(Box<Resident>),
    Usage(Usage),
    Footprint(Footprint),
    /// The most that was resident in the image which the process is about to give up.
    PeakResident {
        bytes: u64,
    },
    Throttling(Box<Throttling>),
    Described(Box<Description>),
    /// The count of a process's descriptors in a light trace, which sees none being opened.
    OpenFiles(Box<OpenFiles>),
    /// The process's sockets. Where calls tell of those, all lists but the first have only those at
    /// which clients wait.
    Sockets(Vec<FoundSocket>),
    Heap(Box<HeapCensus>),
    /// A sample of the code that has to do with the owner of this id.
    HeapSite {
        owner: u64,
        site: HeapSite,
        stack: StackId,
    },
    /// An operation of an io_uring, in the thread that submitted it.
    RingOperation(RingOperation),

    /// Follows `Begin` in a flight recorder's dump. What is older than `start` is only a
    /// [summary](summary), which gives roles and names and is not itself shown.
    Window {
        start: Nanos,
    },
    ThreadSummary(Box<ThreadSummary>),
    MemorySummary(Box<MemorySummary>),
    RegionSummary(Box<RegionSummary>),
    ActivitySummary(Box<ActivitySummary>),
    /// Why a daemon has saved this dump by itself, just before its `Finish`. There may be several.
    Trigger(Box<Trigger>),
}

impl Fact<'_> {
    /// Whether a user would count it as something that happened: a call counts once.
    pub fn is_event(&self) -> bool {
        use Fact::*;
        matches!(
            self,
            Enter { .. }
                | WholeCall { .. }
                | QuickTurn { .. }
                | Fork { .. }
                | Exec { .. }
                | Rename(_)
                | End { .. }
                | SwitchOut { .. }
                | SwitchIn { .. }
                | Wake { .. }
                | Signal { .. }
                | Fault { .. }
                | TaskStep { .. }
        )
    }

    /// The system call that this fact is about.
    #[inline]
    pub fn call(&self) -> Option<Sysno> {
        match self {
            Self::Enter { nr, .. } | Self::Exit { nr, .. } => Some(*nr),
            Self::FoldedCalls(calls) => Some(calls.nr),
            Self::WholeCall { call, .. } => Some(call.nr),
            Self::Found(thread) => thread.call.map(|(nr, _)| nr),
            Self::Sample { sample, .. } => sample.call,
            Self::ActivitySummary(activity) => activity.call.as_ref().map(|call| call.nr),
            _ => None,
        }
    }

    pub fn call_mut(&mut self) -> Option<&mut Sysno> {
        match self {
            Self::Enter { nr, .. } | Self::Exit { nr, .. } => Some(nr),
            Self::FoldedCalls(calls) => Some(&mut calls.nr),
            Self::WholeCall { call, .. } => Some(&mut call.nr),
            Self::Found(thread) => thread.call.as_mut().map(|(nr, _)| nr),
            Self::Sample { sample, .. } => sample.call.as_mut(),
            Self::ActivitySummary(activity) => activity.call.as_mut().map(|call| &mut call.nr),
            _ => None,
        }
    }
}

/// A system call's number, and the table that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Sysno {
    Native(u32),
    /// A 32-bit call, whose number means something else.
    Compat(u32),
    /// A call that a recording has named, and that this build has no number for.
    Foreign(u32),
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
