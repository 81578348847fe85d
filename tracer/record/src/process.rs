//! The state of a process, as it was found rather than seen to come about.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{FoundDescriptor, Name, Nanos, Pid, Sysno};

/// One of the kernel's virtual memory areas.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Area<'a> {
    pub range: Range<u64>,
    pub prot: Prot,
    #[serde(borrow)]
    pub backing: Backing<'a>,
}

/// All areas of a process, lowest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryMap<'a> {
    pub brk: Option<u64>,
    #[serde(borrow)]
    pub areas: Vec<Area<'a>>,
    /// The address and the first word of each block that looks like a malloc heap.
    pub heaps: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Backing<'a> {
    Anon,
    /// Anonymous memory that was named through `PR_SET_VMA`.
    Named(&'a [u8]),
    File {
        path: &'a [u8],
        /// A [`file_id`].
        inode: u64,
        offset: u64,
    },
    Heap,
    /// The stack that the kernel made for the main thread.
    Stack,
    /// The vDSO and its data pages.
    Vdso,
}

/// The probes' number for a file, from what `stat` says of it.
pub fn file_id(inode: u64, device: libc::dev_t) -> u64 {
    tracer_ebpf::capture::file_id(inode, libc::major(device) << 20 | libc::minor(device))
}

/// `PROT_READ`, `PROT_WRITE` and `PROT_EXEC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prot(u8);

impl Prot {
    pub const NONE: Self = Self(0);
    pub const READ_WRITE: Self = Self(3);

    pub fn from_bits(bits: u64) -> Self {
        Self(bits as u8 & 7)
    }

    pub fn readable(self) -> bool {
        self != Self::NONE
    }

    pub fn writable(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn executable(self) -> bool {
        self.0 & 4 != 0
    }
}

/// A thread that was there before we looked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundThread {
    pub name: Name,
    pub state: FoundState,
    pub sp: Option<u64>,
    /// The thread pointer.
    pub tls: Option<u64>,
    /// The word that the kernel clears and wakes when the thread ends.
    pub exit_word: Option<u64>,
    pub stack: Option<FoundStack>,
    pub alt_stack: Option<Range<u64>>,
    /// The call that the thread is in. Its stack may come just before, as for `Enter`.
    pub call: Option<(Sysno, [u64; 6])>,
    /// Snippets for that call's arguments.
    pub memory: Vec<u8>,
}

/// What libc has noted in a thread's descriptor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundStack {
    /// The stack's whole block, with the guard and the descriptor.
    pub block: Range<u64>,
    pub guard_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FoundState {
    Running {
        cpu: u16,
    },
    /// Running or waiting for a CPU.
    Runnable,
    Blocked,
}

/// What bounds a process's threads and descriptors. `None` is unlimited or unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub stack_bytes: Option<u64>,
    pub address_space_bytes: Option<u64>,
    /// `RLIMIT_NPROC`, unless the process is exempt.
    pub user_tasks: Option<u64>,
    pub cgroup_tasks: Option<u64>,
    pub threads_max: Option<u64>,
    pub pid_max: Option<u64>,
    pub max_map_count: Option<u64>,
    /// What could still be committed, under strict overcommit only.
    pub commit_bytes: Option<u64>,
    /// Tasks on the whole machine.
    pub system_tasks: Option<u64>,
    /// CPUs that the process may run on.
    pub cpus: Option<u32>,
    /// `RLIMIT_NOFILE`.
    pub open_files: Option<u64>,
}

/// One look at a process's resident memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resident {
    /// `(start, length, resident bytes)` for each area, lowest first.
    pub areas: Vec<(u64, u64, u64)>,
}

/// The kernel's totals for a process since its birth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// CPU time in the program's own code, and in the kernel. The split is sampled at each timer tick.
    pub user: Nanos,
    pub system: Nanos,
    pub minor_faults: u64,
    pub major_faults: u64,
}

/// A process's memory in a few figures. Unlike a [`Resident`] sample, they cost it nothing to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    /// The anonymous memory that is resident or swapped out. Files are left out, since the kernel can
    /// take those pages back.
    pub anonymous_bytes: u64,
    /// `VmHWM`.
    pub peak_resident_bytes: u64,
    /// `VmRSS`. It is zero in a recording of a release that did not note it.
    pub resident_bytes: u64,
}

/// The totals of a cgroup that has a CPU quota over a process. With a `quota` of zero, it is instead
/// the time for which the process's own group was stopped by any quota, seen or not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Throttling {
    pub group: Vec<u8>,
    /// The group may run for `quota` in each `period`.
    pub quota: Nanos,
    pub period: Nanos,
    /// The periods in which it ran, those in which it was stopped, and for how long.
    pub periods: u64,
    pub throttled: u64,
    pub throttled_time: Nanos,
}

/// What a running process was started with, and what it has open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub argv: Vec<Vec<u8>>,
    pub parent: Option<Pid>,
    /// The open descriptors, or `None` where the calls that we have seen say it all.
    pub descriptors: Option<Vec<FoundDescriptor>>,
    /// Whether it was made by `fork`, and has not called `exec`.
    pub is_forked: bool,
}
