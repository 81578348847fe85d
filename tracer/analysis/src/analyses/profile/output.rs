//! The profile in a snapshot. Its times and counts are estimates from samples.

use std::collections::BTreeMap;

use serde::Serialize;
use tracer_record::units::with_share;
use tracer_record::{Nanos, Pid, Tid};

use super::functions::add;
use crate::model::role::Role;
use crate::model::snapshot::{Addr, Culprit, SiteName};

/// Each field is `None` unless stacks were sampled.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ProfileReport {
    pub sampling: Option<Sampling>,
    #[serde(rename = "profile")]
    pub functions: Option<Vec<FunctionRow>>,
    pub source_files: Option<Vec<FileRow>>,
    pub call_sites: Option<Vec<CallSiteRow>>,
    pub slowest: Option<Vec<SlowCall>>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Sampling {
    pub rate: u32,
    pub samples: u64,
    /// Samples whose outermost callers are missing.
    pub cut: u64,
    /// Samples that a buffer of their own had no room for. The eBPF backend counts its own as lost events.
    pub lost: u64,
    /// Samples that the profile's tables had no room for.
    pub dropped: u64,
    pub unlisted_functions: u64,
    #[serde(skip)]
    pub without_lines: u64,
    #[serde(skip)]
    pub without_names: u64,
    #[serde(skip)]
    pub inferred: u64,
    pub cpu_ns: Option<Nanos>,
    pub blocked_ns: Option<Nanos>,
    pub idle_ns: Option<Nanos>,
    /// Asleep on futexes of unknown purpose.
    pub undecided_ns: Option<Nanos>,
    pub runnable_ns: Option<Nanos>,
}

impl Sampling {
    pub fn warning(&self) -> Option<String> {
        let Self { lost, dropped, .. } = *self;
        (lost > 0 || dropped > 0).then(|| {
            format!("the profile lacks {lost} samples that were lost, and {dropped} that its tables had no room for; try a lower --sample-rate, or --thread")
        })
    }

    pub fn lacks_names(&self) -> bool {
        self.without_names > self.samples / 2
    }

    pub fn is_mostly_inferred(&self) -> bool {
        self.inferred > self.samples / 2
    }

    /// How to get better names, where most samples lack them.
    pub fn hint(&self) -> Option<&'static str> {
        if self.lacks_names() {
            Some(
                "The code has no symbols. Give --debug-dir the unstripped binary's folder, now or with a recording.",
            )
        } else if self.is_mostly_inferred() {
            Some(
                "~ marks what is inferred from the places at which code can panic. For exact names, give --debug-dir the unstripped binary's folder, now or with a recording.",
            )
        } else if self.without_lines > self.samples / 2 {
            Some("For file names, lines and inlined functions, build and run with `cargo tracer`.")
        } else {
            None
        }
    }
}

/// A function, or a leaf such as `[kernel: read]`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FunctionRow {
    pub function: String,
    /// As a report prints it.
    pub name: String,
    pub file: Option<String>,
    pub module: Option<String>,
    /// These three are as in a [`FrameSnapshot`](crate::model::snapshot::FrameSnapshot).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<Addr>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inferred: bool,
    #[serde(skip)]
    pub source: Option<String>,
    /// CPU time in its own instructions.
    pub self_ns: Option<Nanos>,
    /// CPU time of the stacks whose site it is: its own, and that of the libraries and calls that it uses.
    pub own_ns: Option<Nanos>,
    /// CPU time of all stacks that it is on.
    pub total_ns: Option<Nanos>,
    /// The rest is of the stacks whose site it is.
    pub blocked_ns: Option<Nanos>,
    /// What took the largest part of that, and how much.
    pub blocked_on: Option<String>,
    pub blocked_on_ns: Option<Nanos>,
    pub idle_ns: Option<Nanos>,
    pub idle_in: Option<String>,
    pub idle_in_ns: Option<Nanos>,
    pub undecided_ns: Option<Nanos>,
    pub runnable_ns: Option<Nanos>,
}

impl FunctionRow {
    /// `read`, or `read (58%)` where other things took some of its blocked time.
    pub fn most_blocked_on(&self) -> Option<String> {
        Some(with_share(self.blocked_on.as_ref()?, self.blocked_on_ns?, self.blocked_ns?))
    }

    /// What most of its idle time was spent in, with its share where other things took some.
    pub fn most_idle_in(&self) -> Option<String> {
        Some(with_share(self.idle_in.as_ref()?, self.idle_in_ns?, self.idle_ns?))
    }

    /// The rows that have any of `time`, most first.
    pub fn ranked(rows: &[Self], time: fn(&Self) -> Option<Nanos>) -> Vec<&Self> {
        let mut ranked: Vec<_> = rows.iter().filter(|row| time(row) > Some(0)).collect();
        ranked.sort_by_key(|row| std::cmp::Reverse(time(row)));
        ranked
    }
}

/// A source file, with the CPU time of the stacks whose sites are in it.
#[derive(Clone, Debug, Serialize)]
pub struct FileRow {
    /// With its package: `svc/src/auth.rs`.
    pub file: String,
    pub inferred: bool,
    pub own_ns: Nanos,
}

impl FileRow {
    /// Most time first.
    pub(super) fn all_of(functions: &[FunctionRow]) -> Vec<Self> {
        let mut files = BTreeMap::<_, Nanos>::new();
        for row in functions {
            if let (Some(file), Some(time @ 1..)) = (&row.source, row.own_ns) {
                add(files.entry((file, row.inferred)).or_default(), time);
            }
        }
        let row = |((file, inferred), own_ns): ((&String, _), _)| Self {
            file: file.clone(),
            inferred,
            own_ns,
        };
        let mut rows: Vec<_> = files.into_iter().map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.own_ns));
        rows
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct CallSiteRow {
    pub name: String,
    pub role: Option<Role>,
    pub idle: bool,
    pub site: Option<SiteName>,
    pub calls: u64,
    pub time_ns: Nanos,
}

#[derive(Clone, Debug, Serialize)]
pub struct SlowCall {
    pub name: String,
    pub role: Option<Role>,
    pub pid: Pid,
    pub tid: Tid,
    pub thread: Option<String>,
    pub ts: Nanos,
    pub duration_ns: Nanos,
    /// It began before the trace, or outlasted it.
    pub at_least: bool,
    pub site: Option<SiteName>,
}

/// The timer's samples of one process.
#[derive(Clone, Debug, Default)]
pub struct CpuProfile {
    pub cpu_ns: Nanos,
    pub in_calls_ns: Nanos,
    /// By their time in user space, with that of the libraries that they call. Most time first.
    pub hottest: Vec<Culprit>,
    /// The function with most time in page faults.
    pub faulting: Option<Culprit>,
}
