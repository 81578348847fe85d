//! What a process does with memory, descriptors, threads and calls, as the findings need it.

use tracer_record::{Nanos, Sysno, TaskId, Tid};

use super::FrameSnapshot;

#[derive(Clone, Debug, Default)]
pub struct Conduct {
    pub memory: MemoryGrowth,
    pub descriptors: DescriptorUse,
    pub threads: Leak,
    pub origins: OriginsSnapshot,
    /// A row for each call, most time first.
    pub small_io: Vec<WastedCalls>,
    pub spins: Vec<WastedCalls>,
    /// The first at each place in the code.
    pub panics: Vec<Panic>,
    /// It has written what may be a panic's message, and it would take symbols to tell.
    pub has_unproven_panic: bool,
    pub throttled: Vec<Throttled>,
    /// The untraced tasks that have had a CPU while it waited for that one. Most time first.
    pub cpu_taken_by: Vec<(Option<String>, Nanos)>,
}

/// A function that samples have found behind `amount` out of `total`.
#[derive(Clone, Debug)]
pub struct Culprit {
    pub name: String,
    /// If not, `name` is that of a module.
    pub is_named: bool,
    /// If not, it is a library's, and no code of the program's own was on the stack.
    pub is_own: bool,
    pub amount: u64,
    pub total: u64,
    /// From one of its samples.
    pub stack: Vec<FrameSnapshot>,
}

#[derive(Clone, Debug, Default)]
pub struct Leak {
    pub rise: Option<Rise>,
    /// Who has gained most during the rise, or with none, who holds most.
    pub culprit: Option<Culprit>,
}

/// A level has risen steadily `from` one figure `to` another, after some warm-up from `start`.
#[derive(Clone, Copy, Debug)]
pub struct Rise {
    pub start: u64,
    pub from: u64,
    pub to: u64,
    pub began: Nanos,
    pub ended: Nanos,
}

impl Rise {
    pub fn gain(self) -> u64 {
        self.to - self.from
    }

    pub fn time(self) -> Nanos {
        self.ended.saturating_sub(self.began)
    }

    pub fn per_second(self) -> u64 {
        scaled(self.gain(), 1_000_000_000, self.time())
    }

    /// How long it takes to gain this much more.
    pub fn time_for(self, more: u64) -> Nanos {
        scaled(more, self.time(), self.gain())
    }
}

fn scaled(value: u64, numerator: u64, denominator: u64) -> u64 {
    (u128::from(value) * u128::from(numerator) / u128::from(denominator.max(1)))
        .try_into()
        .unwrap_or(u64::MAX)
}

#[derive(Clone, Debug, Default)]
pub struct MemoryGrowth {
    pub leak: Leak,
}

#[derive(Clone, Debug, Default)]
pub struct DescriptorUse {
    /// Of those that it merely holds.
    pub leak: Leak,
    /// Of all.
    pub peak: u64,
    /// The most at once that it has used again, long after it opened them.
    pub kept: u64,
    /// Calls that failed for want of one.
    pub refusals: u64,
    /// What one of the newest refers to.
    pub example: Option<String>,
}

/// The functions that most often start a thread, wake one, wake all at once, and send a signal.
#[derive(Clone, Debug, Default)]
pub struct OriginsSnapshot {
    pub spawns: Option<Culprit>,
    pub wakes: Option<Culprit>,
    pub broadcasts: Option<Culprit>,
    pub signals: Option<Culprit>,
}

#[derive(Clone, Debug)]
pub struct WastedCalls {
    pub call: Sysno,
    pub calls: u64,
    pub bytes: u64,
    pub time_ns: Nanos,
    /// The file or peer that has had most of them.
    pub endpoint: Option<String>,
    pub other_endpoints: u64,
    pub last_result: i64,
    pub culprit: Option<Culprit>,
}

#[derive(Clone, Debug)]
pub struct Panic {
    pub ts: Nanos,
    pub tid: Tid,
    pub thread: Option<String>,
    /// With its title.
    pub task: Option<(TaskId, String)>,
    pub count: u64,
    pub culprit: Option<Culprit>,
    pub location: Option<String>,
    pub message: Option<String>,
    /// It has ended a test, whose harness decides whether the test was meant to end so.
    pub ends_a_test: bool,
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
