//! How things stand when the window of a flight recorder's dump opens.
//!
//! Unlike other Records these hold conclusions, such as a region's role, because the evidence has
//! been dropped. For each process come its threads, its memory, its regions from the lowest up, and
//! then each thread's activity.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{FoundState, Name, Nanos, Prot, Sink, Sysno, Tid};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadSummary {
    pub name: Option<Name>,
    /// The name is only its spawner's.
    pub unnamed: bool,
    /// How many calls the thread has made.
    pub calls: u64,
    /// The word that is woken when it ends, and whether other threads have the same one.
    pub exit_word: Option<u64>,
    pub shares_exit_word: bool,
    /// The number of the malloc arena that it was last seen to use.
    pub arena: Option<u32>,
    /// Whether the thread has called `exit`.
    pub is_exiting: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemorySummary {
    pub brk: Option<u64>,
    /// How many malloc arenas, and heaps for them, the process has made.
    pub arenas: u32,
    pub arena_heaps: u32,
    pub stack_limit: Option<u64>,
    pub main_stack: Option<Range<u64>>,
    /// No mapping has been missed.
    pub is_complete: bool,
    /// Whether the process's areas came from an exec, and not from a survey.
    pub is_from_exec: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RegionSummary {
    /// The name of a role, or `main-stack` or `vdso`. A reader takes any that it does not know as `anon`.
    pub kind: String,
    /// The whole region as it was made, with its guard.
    pub block: Range<u64>,
    pub guard: Option<Range<u64>>,
    /// What is still mapped of the block.
    pub spans: Vec<SpanSummary>,
    pub owner: Option<Tid>,
    /// Whether this is the stack or alt-stack that its owner has now.
    pub is_in_use: bool,
    /// A file's path, or an allocator's name.
    pub name: Vec<u8>,
    /// A file's [`file_id`](super::file_id).
    pub inode: u64,
    /// For a stack: where thread-local storage begins, and whether it came from libc's cache.
    pub tls: Option<u64>,
    pub reused: Option<bool>,
    /// An alt-stack that lies inside other memory.
    pub is_nested: bool,
    /// For an arena's heap: the arena's number, and whether this is its first heap.
    pub arena: Option<(u32, bool)>,
    /// The call that made anonymous memory, which later calls may still explain.
    pub mmap: Option<MmapSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MmapSummary {
    pub tid: Tid,
    /// How many calls that thread had made by then.
    pub at_call: u64,
    /// The length that was asked for.
    pub bytes: u64,
    pub map_stack: bool,
    pub inaccessible: bool,
    /// A library other than libc asked for it.
    pub foreign: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpanSummary {
    pub range: Range<u64>,
    pub prot: Prot,
    /// Any of the constants below.
    pub flags: u32,
}

impl SpanSummary {
    /// The span is a guard that `MADV_GUARD_INSTALL` has made.
    pub const GUARD: u32 = 1 << 0;
    /// A stack that libc keeps for its next thread.
    pub const CACHED: u32 = 1 << 1;
    pub const DONT_FORK: u32 = 1 << 2;
    pub const GROWS_DOWN: u32 = 1 << 3;
}

/// What a thread is doing. The Record has the time at which its call began. An `AtStack` may come just
/// before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActivitySummary {
    pub call: Option<CallSummary>,
    pub state: Option<FoundState>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallSummary {
    pub nr: Sysno,
    pub args: [u64; 6],
    pub sp: u64,
    pub memory: Vec<u8>,
    /// Whether the call began before the trace did.
    pub was_found: bool,
}

/// Follows a trace, and can say at any moment how things stand.
pub trait Summarizer: Sink + Default {
    /// The time of the latest Record.
    fn now(&self) -> Nanos;

    /// Writes `Begin`, `Window`, and the Records of this module.
    fn summarize(&self, sink: &mut dyn Sink) -> anyhow::Result<()>;
}
