//! Options that choose what is captured and what is shown.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args};

use super::coverage::Asked;
use super::logger::plain;
use super::subject::nanos;
use super::values::duration;
use super::{Usage, strace};
use crate::model::{Role, ThreadFilter};
use crate::record::{Nanos, TaskId};
use crate::syscall::{self, Capture, MAX_SAMPLE_RATE, MAX_STRING_LIMIT, Selection};
use crate::view::{CallStyle, Filter, SIGNALS};

/// Not a round number, so that it does not keep step with a program's own timers.
const SAMPLE_RATE: u32 = 997;
/// For a trace that is on all the time: a daemon's, or a light one.
const LOW_SAMPLE_RATE: u32 = 99;

#[derive(Args, Default)]
#[command(next_help_heading = "What to capture")]
pub struct Select {
    /// `trace=SET` or just `SET`: names, !SET, all, none, %memory, %process, %signal, %file, %desc,
    /// %network, %futex, %sched, %fault. Or `signal=SET`
    #[arg(short = 'e', value_name = "EXPR", value_parser = expression)]
    expressions: Vec<Expression>,
    /// The same as -e trace=SET
    #[arg(long, value_name = "SET")]
    trace: Option<Selection>,
    /// The same as -e signal=SET
    #[arg(long, value_name = "SET", value_parser = signals)]
    signal: Option<u64>,
    /// Put no probe on system calls, and add up frequent switches in the kernel: cheap enough to leave on
    #[arg(long, conflicts_with_all = ["faults", "polls", "descriptors"])]
    pub light: bool,
    /// Also trace page faults
    #[arg(long)]
    faults: bool,
    /// Also trace every spawn, wake and poll of an async task, by uprobes
    #[arg(long)]
    pub polls: bool,
    /// The most bytes of each string or buffer [default: 32]
    #[arg(short = 's', long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_STRING_LIMIT)))]
    string_limit: Option<u32>,
    /// Say what each descriptor refers to
    #[arg(short = 'y', action = ArgAction::Count)]
    descriptors: u8,
    /// Print the user stack of each call
    #[arg(short = 'k', long = "stack-trace", alias = "stack-traces")]
    pub stacks: bool,
    /// Stack samples for each second on a CPU; 0 for no profile [default: 997, or 99 in the daemon and with --light]
    #[arg(long, value_name = "HZ", value_parser = sample_rate)]
    sample_rate: Option<u32>,
}

#[derive(Clone)]
enum Expression {
    Trace(Box<Selection>),
    Signal(u64),
}

#[derive(Args)]
#[command(next_help_heading = "What to show")]
pub struct Narrow {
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
}

impl Threads {
    pub fn names_threads(&self) -> bool {
        !self.threads.is_empty()
    }

    pub fn filter(&self) -> ThreadFilter {
        ThreadFilter::new(&self.threads).of_tasks(&self.tasks)
    }
}

impl Select {
    pub fn check(&self) -> Result<()> {
        ensure!(self.descriptors < 2, Usage(strace::lacking("-yy")));
        ensure!(
            !self.light || !self.faults(),
            Usage("--light only samples page faults; drop it, or %fault".into())
        );
        Ok(())
    }

    /// As in strace, the last `-e` of each kind counts.
    fn given_calls(&self) -> Option<Selection> {
        let last = self.expressions.iter().rev().find_map(|expression| match expression {
            Expression::Trace(calls) => Some(&**calls),
            Expression::Signal(_) => None,
        });
        self.trace.as_ref().or(last).cloned()
    }

    fn given_signals(&self) -> Option<u64> {
        let last = self.expressions.iter().rev().find_map(|expression| match expression {
            Expression::Signal(set) => Some(*set),
            Expression::Trace(_) => None,
        });
        self.signal.or(last)
    }

    fn calls(&self) -> Selection {
        self.given_calls().unwrap_or_else(Selection::all)
    }

    /// What these options, and this window of time, ask of a recording.
    pub fn asked(&self, since: Option<Nanos>, until: Option<Nanos>) -> Asked {
        Asked {
            since,
            until,
            calls: self.given_calls(),
            signals: self.given_signals(),
            faults: self.faults(),
            string_limit: self.string_limit,
            descriptors: self.descriptors > 0,
            stacks: self.stacks,
            polls: self.polls,
            light: self.light,
            sample_rate: self.sample_rate,
        }
    }

    pub fn faults(&self) -> bool {
        self.faults || self.calls().faults()
    }

    /// A switch's label and a report's locks come from futex calls, whether or not those are shown.
    pub fn capture(&self, sums_up: bool) -> Capture {
        let calls = self.calls();
        let calls = if sums_up || calls.switches() { calls.with_futexes() } else { calls };
        let string_limit = self.string_limit.unwrap_or(CallStyle::DEFAULT_STRING_LIMIT);
        let usual_rate = if self.light { LOW_SAMPLE_RATE } else { SAMPLE_RATE };
        let sample_rate = if sums_up { self.sample_rate.unwrap_or(usual_rate) } else { 0 };
        if !sums_up && self.sample_rate > Some(0) {
            log::warn!("--sample-rate has no effect, since this output has no profile");
        }
        Capture {
            calls,
            string_limit,
            descriptors: self.descriptors > 0,
            stacks: self.stacks,
            sample_rate,
            is_light: self.light,
        }
    }

    pub fn capture_for_daemon(&self) -> Capture {
        Capture { sample_rate: self.sample_rate.unwrap_or(LOW_SAMPLE_RATE), ..self.capture(true) }
    }

    pub fn style(&self) -> CallStyle {
        CallStyle { string_limit: self.string_limit, descriptors: self.descriptors > 0 }
    }

    pub fn filter(&self, narrow: &Narrow, lifecycle: bool) -> Filter {
        Filter {
            calls: self.calls(),
            faults: self.faults(),
            signals: self.given_signals().unwrap_or(u64::MAX),
            lifecycle,
            success: (narrow.successful_only || narrow.failed_only)
                .then_some(narrow.successful_only),
            slower_than: narrow.slower_than.map(nanos),
            threads: narrow.threads.filter(),
            roles: narrow.roles.clone(),
        }
    }
}

fn expression(text: &str) -> Result<Expression, String> {
    match text.split_once('=').unwrap_or(("trace", text)) {
        ("trace" | "t", set) => set
            .parse::<Selection>()
            .map(|calls| Expression::Trace(calls.into()))
            .map_err(|error| error.to_string()),
        ("signal" | "signals" | "s", set) => signals(set).map(Expression::Signal),
        (qualifier, _) => Err(strace::lacking(&format!("-e {}=", plain(qualifier)))),
    }
}

fn sample_rate(text: &str) -> Result<u32, String> {
    let rate = text.to_ascii_lowercase().trim_end_matches("hz").trim().parse().ok();
    rate.filter(|&rate| rate <= MAX_SAMPLE_RATE)
        .ok_or(format!("write a whole number from 0 to {MAX_SAMPLE_RATE}"))
}

fn signals(text: &str) -> Result<u64, String> {
    if let Some(excluded) = text.strip_prefix('!') {
        return signals(excluded).map(|set| !set);
    }
    let bits =
        |name| match (name, syscall::parse_signal(name).filter(|signo| SIGNALS.contains(signo))) {
            ("all", _) => Ok(u64::MAX),
            ("none", _) => Ok(0),
            (_, signo) => signo
                .map(|signo| 1 << (signo - 1))
                .ok_or(format!("there is no signal '{}'; `kill -l` lists them", plain(name))),
        };
    text.split(',').try_fold(0, |set, name| Ok(set | bits(name)?))
}

fn role_parser() -> impl TypedValueParser<Value = Role> {
    let names = PossibleValuesParser::new(Role::ALL.iter().map(|role| role.name()));
    names.try_map(|name| {
        Role::ALL.iter().copied().find(|role| role.name() == name).ok_or("no such role")
    })
}
