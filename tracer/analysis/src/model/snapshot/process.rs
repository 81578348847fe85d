//! Processes in a snapshot.

use std::fmt;

use serde::Serialize;
use tracer_record::{Clocks, Nanos, Pid, Tid};
use tracer_syscall as syscall;

use super::{
    Addr, Distribution, FrameSnapshot, MemorySnapshot, RegionSnapshot, SiteName, ThreadLimits,
};
use crate::analyses::ProcessOutputs;

#[derive(Clone, Debug, Default, Serialize)]
pub struct ProcessSnapshot {
    pub pid: Pid,
    pub name: Option<String>,
    pub parent: Option<Pid>,
    pub argv: Option<Vec<String>>,
    /// It was launched or attached to, and is not merely a descendant.
    #[serde(skip)]
    pub is_root: bool,
    #[serde(flatten)]
    pub exit: ExitStatus,
    pub began_ns: Nanos,
    pub duration_ns: Nanos,
    /// The CPU time of all its threads, by the scheduler's clocks.
    pub running_ns: Option<Nanos>,
    /// The time in which its parent had no other child.
    pub alone_ns: Option<Nanos>,
    /// `VmHWM`, when it was last read.
    pub peak_resident_bytes: Option<u64>,
    pub live_threads: u32,
    pub peak_threads: u32,
    /// How many CPUs it may run on.
    pub cpu_count: Option<u32>,
    pub spawns: u64,
    /// The rate is taken from the first spawn to the last.
    pub spawns_per_second: Option<u64>,
    pub reused_stacks: u64,
    pub thread_lifetime: Option<Distribution>,
    pub pauses: Vec<Pause>,
    pub periodic_signals: Vec<SignalStream>,
    /// The kernel's totals, from the beginning of the trace to their latest sample.
    pub user_ns: Option<Nanos>,
    pub system_ns: Option<Nanos>,
    pub minor_faults: Option<u64>,
    pub major_faults: Option<u64>,

    #[serde(skip)]
    pub death: Option<Death>,
    #[serde(skip)]
    pub throttled: Vec<Throttled>,
    #[serde(skip)]
    pub analyses: ProcessOutputs,
    /// Entry N is the time during which N threads wanted a CPU.
    #[serde(skip)]
    pub time_at_demand: Vec<Nanos>,
    /// In a light trace, what that leaves out: the time of threads whose switches were only added up.
    #[serde(skip)]
    pub folded: Clocks,
    /// How many spawns the kernel has refused, and the last errno.
    #[serde(skip)]
    pub refusals: Option<(u64, i32)>,
    // A snapshot has these under keys of their own.
    #[serde(skip)]
    pub memory: MemorySnapshot,
    #[serde(skip)]
    pub regions: Vec<RegionSnapshot>,
    #[serde(skip)]
    pub limits: Option<ThreadLimits>,
}

/// A stop-the-world pause, and the thread that ran through it.
#[derive(Clone, Debug, Serialize)]
pub struct Pause {
    pub start_ns: Nanos,
    pub duration_ns: Nanos,
    pub tid: Tid,
    pub name: String,
    /// How many threads waited.
    pub stopped: u32,
}

/// A signal that one thread sends to others of its process at a steady rate.
#[derive(Clone, Debug, Serialize)]
pub struct SignalStream {
    pub signal: String,
    pub tid: Tid,
    pub name: String,
    pub count: u64,
    pub period_ns: Nanos,
}

/// Neither field is given for a process that is still running, or whose end was not seen.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ExitStatus {
    pub status: Option<i32>,
    pub signal: Option<String>,
}

impl ExitStatus {
    pub fn of(wait_status: i32) -> Self {
        if libc::WIFSIGNALED(wait_status) {
            Self {
                status: None,
                signal: Some(syscall::signal_name(libc::WTERMSIG(wait_status)).into()),
            }
        } else {
            Self { status: Some(libc::WEXITSTATUS(wait_status)), signal: None }
        }
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.status, &self.signal) {
            (_, Some(signal)) => write!(f, "killed by {signal}"),
            (Some(status), None) => write!(f, "exit status {status}"),
            (None, None) => f.write_str("no exit seen"),
        }
    }
}

/// The signal that has ended a process. What the trace did not see of it is `None`.
#[derive(Clone, Debug, Default)]
pub struct Death {
    pub signo: i32,
    /// It is one by which the kernel or `abort` says that the program has gone wrong.
    pub is_fault: bool,
    pub at_ns: Nanos,
    /// Such as `SEGV_MAPERR`.
    pub code: Option<String>,
    /// The address of a fault, and what lies there.
    pub addr: Option<Addr>,
    pub place: Option<String>,
    pub sender_pid: Option<Pid>,
    /// The sender as `name[tid]`, if it is traced.
    pub sender: Option<String>,
    pub is_from_kernel: bool,
    /// The thread that took the signal, and where it was.
    pub tid: Option<Tid>,
    pub site: Option<SiteName>,
    pub stack: Vec<FrameSnapshot>,
    pub is_stack_cut: bool,
}

/// What a cgroup over the process has been through during the trace. With a quota of zero, it has
/// only the time for which the process's own group was stopped, by quotas that may be out of sight.
#[derive(Clone, Debug)]
pub struct Throttled {
    pub group: String,
    pub quota_ns: Nanos,
    pub period_ns: Nanos,
    pub periods: u64,
    pub throttled: u64,
    pub throttled_ns: Nanos,
}
