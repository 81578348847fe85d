//! The profile in other tools' formats.
//!
//! Past 131,072 distinct stacks, their weight goes to `[dropped]`, and past 2,000,000 samples the
//! Firefox Profiler gets no more. Each gives a warning. The report's warnings go into the file too: as
//! a stack of weight 0, a subtitle, comments, or the profile's title.

mod firefox;
mod flame;
mod pprof;
mod stacks;

use std::rc::Rc;

use clap::ValueEnum;
pub use firefox::Firefox;
pub use flame::{write_flame_graph, write_folded};
pub use pprof::write_pprof;
pub use stacks::Stacks;
use tracer_analysis::model::{Activity, Backtrace, Event, Spent, What, Who};

/// What a stack weighs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Weight {
    /// Nanoseconds on a CPU
    #[default]
    Cpu,
    /// Nanoseconds asleep, idle waits and futexes of unknown purpose aside
    Blocked,
    /// All nanoseconds: on a CPU, in the run queue, blocked and idle
    Wall,
    /// Bytes of anonymous memory got from the kernel
    Memory,
    /// Nanoseconds for which async tasks were suspended, by their chains of awaits
    Await,
    /// Bytes that are live in the heap at its last census, by their owners
    Live,
}

impl Weight {
    fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Blocked => "blocked",
            Self::Wall => "wall",
            Self::Memory => "memory",
            Self::Await => "await",
            Self::Live => "live",
        }
    }

    /// Whether it is read from the model's totals at the end, and so has no times.
    pub fn is_of_totals(self) -> bool {
        matches!(self, Self::Await | Self::Live)
    }

    fn unit(self) -> &'static str {
        if matches!(self, Self::Memory | Self::Live) { "bytes" } else { "nanoseconds" }
    }

    /// The event's sample, if it has any of this weight.
    fn of(self, event: &Event) -> Option<(&Who, &Rc<Backtrace>, Spent)> {
        let &What::Spent(spent) = &event.what else { return None };
        let counts = match self {
            Self::Cpu => spent.activity.is_on_cpu(),
            Self::Blocked => matches!(spent.activity, Activity::Blocked(_)),
            Self::Wall => spent.activity != Activity::Growth,
            Self::Memory => spent.activity == Activity::Growth,
            Self::Await | Self::Live => false,
        };
        counts.then_some((event.who.as_ref()?, event.backtrace.as_ref()?, spent))
    }
}

/// What each stack of a profile begins with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Grouping {
    /// The name of its thread
    #[default]
    Thread,
    /// Its async task or its fiber, or outside those its thread
    Task,
    /// The same, but with all tasks of one future together
    Future,
}

impl Grouping {
    /// The name that a stack begins with, or `None` if that is its thread's.
    fn root(self, who: &Who) -> Option<String> {
        match (self, &who.task) {
            (Self::Thread, _) => None,
            (Self::Task, Some(task)) => Some(task.to_string()),
            (Self::Future, Some(task)) => {
                Some(task.future().map_or("tasks that were not named".into(), |future| {
                    format!("tasks of {future}")
                }))
            }
            (_, None) => who.fiber.map(|stack| format!("fiber {stack:#x}")),
        }
    }
}

/// Stands for the callers that a stack lacks.
pub(super) const CUT: &str = "[cut]";

/// The name of each frame, outermost first.
pub(super) fn frame_names(stack: &Backtrace, leaf: Option<String>) -> impl Iterator<Item = String> {
    let functions = stack.frames.iter().rev().map(|frame| frame.title());
    stack.is_cut.then(|| CUT.to_owned()).into_iter().chain(functions).chain(leaf)
}

fn thread_name(who: &Who) -> String {
    who.name().map_or_else(|| "?".into(), |name| name.to_string())
}
