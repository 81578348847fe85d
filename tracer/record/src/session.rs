//! How a trace began and ended.

use serde::{Deserialize, Serialize};

use super::{Nanos, Pid};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub backend: Backend,
    /// The launched command, or that of the first attached process.
    pub command: Vec<Vec<u8>>,
    /// The processes that were attached to. The list is empty for a launch.
    pub attached: Vec<Pid>,
    /// The wall clock at time zero, since the Unix epoch.
    pub started: Nanos,
    /// Seconds east of UTC where it was traced.
    pub utc_offset: i32,
    pub kernel: String,
    pub cpus: u32,
    /// False if `-e` left calls out.
    pub sees_all_calls: bool,
    pub sees_switches: bool,
    pub sees_wakes: bool,
    pub sees_faults: bool,
    /// The most bytes that were captured of a string or buffer.
    pub string_limit: u32,
    pub machine: Machine,
    /// How often a running thread's stack is sampled, in each second. Zero if there is no profile.
    pub sample_rate: u32,
    /// Whether the timer for that could be had, and whether it also fires in the kernel.
    pub sees_cpu_samples: bool,
    pub sees_kernel_samples: bool,
    /// Async tasks were looked for, and with `--polls` each of their steps.
    pub sees_tasks: bool,
    pub sees_polls: bool,
    /// `--redact` has taken the program's data out.
    pub is_redacted: bool,
    /// `--light`: a call is seen only where a thread sleeps, wakes another, spawns or ends in it.
    pub is_light: bool,
    /// What `-yy`, `-i`, `--no-abbrev`, and `-e read=` or `-e write=` take was captured.
    pub has_details: bool,
    pub has_callers: bool,
    pub is_unabridged: bool,
    pub has_dumps: bool,
    /// A busy thread's quick calls may have been added up.
    pub folds_calls: bool,
    /// It is a light trace that looks at calls now and then.
    pub has_bursts: bool,
    /// It is a light trace with a probe on its program's panics.
    pub probes_panics: bool,
}

impl Session {
    /// What every output of a light trace says.
    pub const LIGHT: &str = "--light: calls show only where a thread sleeps or wakes another, with no \
        result; requests and counts of calls come from brief bursts; frequent switches under 1 ms are \
        added up, and their locks and stacks are estimates";
    /// What an output of single calls says of a trace that was taken for its totals.
    pub const FOLDED: &str = "of a thread that makes over 2,000 calls a second, the quick reads, writes and polls are only counted";

    /// What keeps this trace from showing each call, in short and in full.
    pub fn abridgement(&self) -> Option<(&'static str, &'static str)> {
        let folded = self.folds_calls.then_some(("folded", Self::FOLDED));
        self.is_light.then_some(("light", Self::LIGHT)).or(folded)
    }
}

/// What a reader on another kind of machine has to know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// As `uname -m` has it.
    pub arch: String,
    pub page_size: u64,
    /// The clock that the times of Records were read from.
    pub clock: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backend {
    Ebpf,
    Ptrace,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ebpf => "ebpf",
            Self::Ptrace => "ptrace",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// Nothing is left to trace.
    Exited,
    /// We stopped watching a program that was still there.
    Stopped,
    /// The trace broke off.
    Cut,
}
