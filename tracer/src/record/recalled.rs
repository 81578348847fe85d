//! What stands in for the Records that a flight recorder has dropped: the state that they led to.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{FoundState, Name, Nanos, Prot, Sysno, Tid};

/// For each process come its `Thread`s, its `Image`, its `Region`s, and what each thread is `Doing`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Recalled {
    /// Follows `Begin`. What is older than `start` gives roles and names, and is not itself shown.
    Window {
        start: Nanos,
    },
    Thread {
        name: Option<Name>,
        /// The name is only its spawner's.
        unnamed: bool,
        calls: u64,
        /// With whether no other thread has the same word.
        exit_word: Option<(u64, bool)>,
        arena: Option<u32>,
        /// It has called `exit`, and so will leave its stack to libc.
        is_leaving: bool,
    },
    Image {
        brk: Option<u64>,
        arenas: u32,
        arena_heaps: u32,
        stack_limit: Option<u64>,
        main_stack: Option<Range<u64>>,
        /// No mapping has been missed.
        is_whole: bool,
        /// An exec is still listing its areas.
        is_new: bool,
    },
    Region(RecalledRegion),
    /// Has the time at which the call began. A `Backtrace` may come just before, as for `Enter`.
    Doing {
        call: Option<RecalledCall>,
        state: Option<FoundState>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecalledCall {
    pub nr: Sysno,
    pub args: [u64; 6],
    pub sp: u64,
    pub memory: Vec<u8>,
    /// It began before the trace did.
    pub was_found: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecalledRegion {
    pub purpose: RecalledPurpose,
    pub block: Range<u64>,
    pub guard: Option<Range<u64>>,
    pub owner: Option<Tid>,
    /// It is the stack or alt-stack that its owner has now.
    pub is_in_use: bool,
    /// What is left of the block.
    pub spans: Vec<RecalledSpan>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecalledSpan {
    pub range: Range<u64>,
    pub prot: Prot,
    /// By `MADV_GUARD_INSTALL`.
    pub fenced: bool,
    /// Kept by libc for its next thread.
    pub cached: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RecalledPurpose {
    Anon,
    /// Anonymous memory whose mmap was seen, and whose meaning may be still to come.
    Pending {
        creator: Tid,
        at_call: u64,
        bytes: u64,
        map_stack: bool,
        inaccessible: bool,
        foreign: bool,
    },
    Stack {
        reused: Option<bool>,
        tls: Option<u64>,
    },
    MainStack,
    AltStack {
        is_carved_out: bool,
    },
    FiberStack,
    SpawnStack,
    Arena {
        number: u32,
        is_first_heap: bool,
    },
    Heap,
    MallocBlock,
    Allocator {
        name: Vec<u8>,
    },
    Tls,
    File {
        path: Vec<u8>,
        inode: u64,
        is_code: bool,
    },
    Vdso,
}
