//! The Records of format 1. postcard writes fields and variants by position, so none of this may change.
//!
//! A Record is `(time step, pid, tid, Fact)`. The small types that are shared with today's Records
//! are those that [may not change either](tracer_record::codec).

use std::ops::Range;

use serde::Deserialize;
use tracer_record::{
    Access, Backend, Backing, Clocks, Disposition, Ending, FoundStack, FoundState, Name,
    NextThread, Prot, SigInfo, Snippets, SwitchReason, Sysno,
};

#[derive(Deserialize)]
pub enum Fact<'a> {
    Begin(Session),
    Finish(Ending),
    Tick,
    Lost(u64, bool),
    Enter(Sysno, [u64; 6], u64, #[serde(borrow)] Snippets<'a>),
    Exit(Sysno, i64, #[serde(borrow)] Snippets<'a>),
    Fork(u32, u32),
    Exec(u32, &'a [u8], u64),
    Rename(Name),
    End(i32),
    Survey(Option<u64>),
    Mapped(Range<u64>, Prot, #[serde(borrow)] Backing<'a>),
    Peeked(u64, u64),
    Found(Box<Thread>),
    Released,
    SwitchOut(u16, SwitchReason, Option<NextThread>, Option<Clocks>),
    SwitchIn(u16),
    Wake(Option<u32>, u16),
    SignalSent(SigInfo, Option<u32>, bool),
    Signal(SigInfo, u64, Disposition),
    Fault(u64, Option<Access>, Option<bool>, Option<bool>),
    FaultTotals(u64, u64),
    /// Only a daemon sent this and `Sighted`, to its clients. No file has either, but they keep their places.
    #[expect(dead_code)]
    Stack(u64, u64, u64, #[serde(borrow)] Snippets<'a>),
    Frames(u32, Vec<Frame>),
    Backtrace(u32),
    Variable(u64, &'a str),
    Limits(Box<Limits>),
    Resident(Vec<(u64, u64, u64)>),
    Recalled(Box<Recalled>),
    #[expect(dead_code)]
    Sighted(Box<Thread>, u64, u64),
    OwnId(u32, u32),
}

/// Defines a struct whose fields today's struct of the same purpose still has, and converts it to that.
macro_rules! same_fields {
    ($name:ident as $new:ident $(+ $added:ident: $value:expr),* => { $($field:ident: $type:ty,)* }) => {
        #[derive(Deserialize)]
        pub struct $name { $($field: $type,)* }

        impl From<$name> for tracer_record::$new {
            fn from(old: $name) -> Self {
                Self { $($field: old.$field,)* $($added: $value,)* }
            }
        }
    };
}

same_fields!(Session as Session + machine: machine(), + sample_rate: 0, + sees_cpu_samples: false, + sees_kernel_samples: false, + sees_tasks: false, + sees_polls: false, + is_redacted: false, + is_light: false, + has_details: false, + has_callers: false, + is_unabridged: false, + has_dumps: false, + folds_calls: false, + has_bursts: false, + probes_panics: false => {
    backend: Backend,
    command: Vec<Vec<u8>>,
    attached: Vec<u32>,
    started: u64,
    utc_offset: i32,
    kernel: String,
    cpus: u32,
    sees_all_calls: bool,
    sees_switches: bool,
    sees_wakes: bool,
    sees_faults: bool,
    string_limit: u32,
});

/// No other kind of machine has written this format.
fn machine() -> tracer_record::Machine {
    tracer_record::Machine {
        arch: "x86_64".into(),
        page_size: 4096,
        clock: "CLOCK_MONOTONIC".into(),
    }
}

same_fields!(Thread as FoundThread => {
    name: Name,
    state: FoundState,
    sp: Option<u64>,
    tls: Option<u64>,
    exit_word: Option<u64>,
    stack: Option<FoundStack>,
    alt_stack: Option<Range<u64>>,
    call: Option<(Sysno, [u64; 6])>,
    memory: Vec<u8>,
});

same_fields!(Limits as Limits + open_files: None => {
    stack_bytes: Option<u64>,
    address_space_bytes: Option<u64>,
    user_tasks: Option<u64>,
    cgroup_tasks: Option<u64>,
    threads_max: Option<u64>,
    pid_max: Option<u64>,
    max_map_count: Option<u64>,
    commit_bytes: Option<u64>,
    system_tasks: Option<u64>,
    cpus: Option<u32>,
});

same_fields!(Image as MemorySummary => {
    brk: Option<u64>,
    arenas: u32,
    arena_heaps: u32,
    stack_limit: Option<u64>,
    main_stack: Option<Range<u64>>,
    is_complete: bool,
    is_from_exec: bool,
});

same_fields!(Call as CallSummary => {
    nr: Sysno,
    args: [u64; 6],
    sp: u64,
    memory: Vec<u8>,
    was_found: bool,
});

same_fields!(Mmap as MmapSummary => {
    tid: u32,
    at_call: u64,
    bytes: u64,
    map_stack: bool,
    inaccessible: bool,
    foreign: bool,
});

/// A function that was inlined has a frame of its own, with its caller's `module` and `offset`.
#[derive(Deserialize)]
pub struct Frame {
    pub module: Option<String>,
    pub offset: u64,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub inlined: bool,
}

#[derive(Deserialize)]
pub enum Recalled {
    Window(u64),
    Thread {
        name: Option<Name>,
        unnamed: bool,
        calls: u64,
        /// With whether it is the thread's alone.
        exit_word: Option<(u64, bool)>,
        arena: Option<u32>,
        is_exiting: bool,
    },
    Image(Image),
    Region(Region),
    Doing(Option<Call>, Option<FoundState>),
}

#[derive(Deserialize)]
pub struct Region {
    pub purpose: Purpose,
    pub block: Range<u64>,
    pub guard: Option<Range<u64>>,
    pub owner: Option<u32>,
    pub is_in_use: bool,
    pub spans: Vec<Span>,
}

#[derive(Deserialize)]
pub struct Span {
    pub range: Range<u64>,
    pub prot: Prot,
    pub is_guard: bool,
    pub is_cached: bool,
}

#[derive(Deserialize)]
pub enum Purpose {
    Anon,
    Pending(Mmap),
    Stack { reused: Option<bool>, tls: Option<u64> },
    MainStack,
    AltStack { is_nested: bool },
    FiberStack,
    SpawnStack,
    Arena { number: u32, is_first_heap: bool },
    Heap,
    MallocBlock,
    Allocator { name: Vec<u8> },
    Tls,
    File { path: Vec<u8>, inode: u64, is_code: bool },
    Vdso,
}
