//! Options that choose what is captured and what is shown.

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tracer_analysis::model::{Role, ThreadFilter};
use tracer_capture::injection::Injection;
use tracer_record::{Nanos, TaskId};
use tracer_syscall::{CaptureSpec, Dumps, MAX_SAMPLE_RATE, Selection};
use tracer_views::{CallStyle, Filter, Statuses};

use super::Usage;
use super::coverage::Asked;
use super::decoding::Decoding;
use super::qualifier::Qualifier;
use super::qualifiers::{Qualifiers, last};
use super::subject::nanos;
use super::values::duration;

/// The default sample rate is no round number, so that it does not keep step with a program's own
/// timers.
const SAMPLE_RATE: u32 = 997;
/// The default for a trace that is on all the time: a daemon's, or a light one.
const LOW_SAMPLE_RATE: u32 = 99;

#[derive(Args, Default)]
#[command(next_help_heading = "What to capture")]
pub struct Select {
    #[command(flatten)]
    qualifiers: Qualifiers,
    /// Only calls that are given this path, or a descriptor of it; may be given several times
    #[arg(short = 'P', long = "trace-path", value_name = "PATH", conflicts_with = "light")]
    paths: Vec<PathBuf>,
    /// Put no probe on system calls, and add up frequent switches in the kernel: cheap enough to leave on
    #[arg(long, conflicts_with_all = ["faults", "polls", "descriptors"])]
    pub light: bool,
    /// Also trace page faults
    #[arg(long)]
    faults: bool,
    /// Also trace every spawn, wake and poll of an async task, by uprobes
    #[arg(long)]
    pub polls: bool,
    /// Print the user stack of each call
    #[arg(short = 'k', long = "stack-trace", alias = "stack-traces")]
    pub stacks: bool,
    /// Stack samples for each second on a CPU; 0 for no profile [default: 997, or 99 in the daemon and with --light]
    #[arg(long, value_name = "HZ", value_parser = sample_rate)]
    sample_rate: Option<u32>,
    #[command(flatten)]
    pub decoding: Decoding,
}

#[derive(Args)]
#[command(next_help_heading = "What to show")]
pub struct FilterOptions {
    #[command(flatten)]
    threads: Threads,
    /// Only events with one of these roles
    #[arg(long = "role", value_name = "ROLE", value_delimiter = ',', value_parser = role_parser(), hide_possible_values = true)]
    roles: Vec<Role>,
    /// Only calls that succeeded
    #[arg(short = 'z', long, overrides_with = "failed_only")]
    successful_only: bool,
    /// Only calls that failed
    #[arg(short = 'Z', long)]
    failed_only: bool,
    /// Only calls that took longer than this, such as 10ms
    #[arg(long, value_name = "TIME", value_parser = duration)]
    slower_than: Option<Duration>,
}

/// Every verb that has `--thread` has this one.
#[derive(Args)]
pub struct Threads {
    /// Only threads whose name or tid matches; may be given several times
    #[arg(long = "thread", value_name = "GLOB")]
    threads: Vec<String>,
    /// Only this async task; may be given several times
    #[arg(long = "task", value_name = "ID", value_delimiter = ',', value_parser = clap::value_parser!(u64).range(1..))]
    tasks: Vec<TaskId>,
    /// Only the work that is done for such requests, as in 'GET /item/*'; may be given several times
    #[arg(long = "endpoint", value_name = "GLOB")]
    endpoints: Vec<String>,
}

impl Threads {
    pub fn names_threads(&self) -> bool {
        !self.threads.is_empty()
    }

    pub fn filter(&self) -> ThreadFilter {
        ThreadFilter::new(&self.threads).of_tasks(&self.tasks).of_endpoints(&self.endpoints)
    }
}

impl Select {
    pub fn check(&self) -> Result<()> {
        self.decoding.warn_of_limit();
        ensure!(
            !self.light || !self.faults(),
            Usage("--light only samples page faults; drop it, or %fault".into())
        );
        ensure!(
            self.injections().iter().all(|injection| injection.calls.has_any_call()),
            Usage("only calls that are traced can be tampered with; add them to -e trace=".into())
        );
        Ok(())
    }

    /// Warns of filters on single calls, for a verb that shows only totals.
    pub fn warn_of_filters(&self) {
        let narrows_injections = !self.paths.is_empty() && !self.injections().is_empty();
        if (!self.paths.is_empty() && !narrows_injections)
            || last!(self.qualifiers, Status).is_some()
        {
            log::warn!(
                "-P and -e status= choose among the calls of a stream or an export, and have no effect here"
            );
        }
    }

    fn given_calls(&self) -> Option<Selection> {
        last!(self.qualifiers, Trace).map(|calls| *calls)
    }

    fn calls(&self) -> Selection {
        self.given_calls().unwrap_or_else(Selection::all)
    }

    pub fn injections(&self) -> Vec<Injection> {
        let all = self.qualifiers.all().iter().filter_map(|qualifier| match qualifier {
            Qualifier::Inject(injection) => Some((**injection).clone()),
            _ => None,
        });
        all.map(|it| Injection { calls: it.calls.within(&self.calls()), ..it }).collect()
    }

    pub fn dumps(&self) -> Dumps {
        Dumps {
            reads: last!(self.qualifiers, Read).unwrap_or_default(),
            writes: last!(self.qualifiers, Write).unwrap_or_default(),
        }
    }

    /// What these options, and this window of time, ask of a recording.
    pub fn asked(&self, since: Option<Nanos>, until: Option<Nanos>) -> Asked {
        Asked {
            since,
            until,
            calls: self.given_calls(),
            signals: last!(self.qualifiers, Signal),
            string_limit: self.style().string_limit,
            capture: self.details(),
            polls: self.polls,
            sample_rate: self.sample_rate,
        }
    }

    pub fn faults(&self) -> bool {
        self.faults || self.calls().faults()
    }

    /// What is to be captured of each call.
    fn details(&self) -> CaptureSpec {
        let style = self.style();
        CaptureSpec {
            string_limit: style.string_limit.unwrap_or(CallStyle::DEFAULT_STRING_LIMIT),
            descriptors: style.descriptors.any() || !self.paths.is_empty(),
            details: style.descriptors.has_details(),
            names: style.names_tasks,
            callers: self.decoding.instruction_pointer,
            unabridged: style.unabridged.is_some_and(|calls| calls.has_any_call()),
            dumps: self.dumps(),
            stacks: self.stacks,
            is_light: self.light,
            faults: self.faults(),
            ..CaptureSpec::default()
        }
    }

    /// A switch's label and a report's locks come from futex calls, whether or not those are shown.
    pub fn capture(&self, sums_up: bool) -> CaptureSpec {
        let calls = self.calls();
        let calls = if sums_up || calls.switches() { calls.with_futexes() } else { calls };
        let usual_rate = if self.light { LOW_SAMPLE_RATE } else { SAMPLE_RATE };
        let sample_rate = if sums_up { self.sample_rate.unwrap_or(usual_rate) } else { 0 };
        if !sums_up && self.sample_rate > Some(0) {
            log::warn!("--sample-rate has no effect, since this output has no profile");
        }
        CaptureSpec { calls, sample_rate, follows_requests: sums_up, ..self.details() }
    }

    /// An option that is about single calls shows that each one is wanted.
    pub fn can_fold_calls(&self) -> bool {
        let plain =
            CaptureSpec { string_limit: CallStyle::DEFAULT_STRING_LIMIT, ..CaptureSpec::default() };
        self.calls().has_every_call() && self.details() == plain && self.injections().is_empty()
    }

    pub fn capture_for_daemon(&self) -> CaptureSpec {
        CaptureSpec {
            sample_rate: self.sample_rate.unwrap_or(LOW_SAMPLE_RATE),
            folds_calls: self.can_fold_calls(),
            ..self.capture(true)
        }
    }

    pub fn style(&self) -> CallStyle {
        self.decoding.style(&self.qualifiers)
    }

    /// Each path of `-P` as it was given, and as the kernel would name a descriptor of it.
    pub fn paths(&self) -> Vec<Vec<u8>> {
        let spellings = |path: &PathBuf| {
            let resolved = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path));
            [Some(path.clone()), resolved.ok()]
        };
        self.paths
            .iter()
            .flat_map(spellings)
            .flatten()
            .map(|it| it.into_os_string().into_vec())
            .collect()
    }

    pub fn filter(&self, narrow: &FilterOptions, lifecycle: bool) -> Filter {
        let by_letter = match (narrow.successful_only, narrow.failed_only) {
            (true, _) => Statuses::SUCCESSFUL,
            (_, true) => Statuses::FAILED,
            _ => Statuses::ALL,
        };
        Filter {
            calls: self.calls(),
            faults: self.faults(),
            signals: last!(self.qualifiers, Signal).unwrap_or(u64::MAX),
            lifecycle: lifecycle && last!(self.qualifiers, Quiet) != Some(true),
            statuses: last!(self.qualifiers, Status).unwrap_or(by_letter),
            paths: self.paths(),
            first_thread_only: false,
            slower_than: narrow.slower_than.map(nanos),
            threads: narrow.threads.filter(),
            roles: narrow.roles.clone(),
        }
    }
}

fn sample_rate(text: &str) -> Result<u32, String> {
    let rate = text.to_ascii_lowercase().trim_end_matches("hz").trim().parse().ok();
    rate.filter(|&rate| rate <= MAX_SAMPLE_RATE)
        .ok_or(format!("write a whole number from 0 to {MAX_SAMPLE_RATE}"))
}

fn role_parser() -> impl TypedValueParser<Value = Role> {
    let names = PossibleValuesParser::new(Role::ALL.iter().map(|role| role.name()));
    names.try_map(|name| {
        Role::ALL.iter().copied().find(|role| role.name() == name).ok_or("no such role")
    })
}
