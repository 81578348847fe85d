//! A thread's state in the scheduler. The model derives it once, and views only draw it.

use std::rc::Rc;

use tracer_record::Name;

use super::about::About;
use super::thread::{Thread, Who};

#[derive(Clone, Debug, Default)]
pub enum State {
    /// Before its first event, after a loss, and where the backend sees no switches.
    #[default]
    Unknown,
    /// A thread that was already running shows its CPU only when it leaves it.
    Running {
        cpu: Option<u16>,
    },
    /// In a run queue, waiting for a CPU.
    Runnable(Queued),
    Sleeping(About),
    /// Asleep where no signal can wake it, as for a disk.
    Uninterruptible(About),
    /// Held by our own ptrace.
    Stopped,
    Ended,
}

/// How a thread came to be in a run queue.
#[derive(Clone, Debug)]
pub enum Queued {
    /// It lost its CPU, gave it up, or was found waiting for one.
    Preempted { by: Option<Rival> },
    /// `cpu` is where it last ran.
    Woken { by: Option<Who>, cpu: u16 },
}

/// The task that took a CPU from a thread that wanted to keep it.
#[derive(Clone, Debug)]
pub enum Rival {
    Traced(Rc<Thread>),
    Untraced(Name),
}

impl State {
    pub fn wants_cpu(&self) -> bool {
        matches!(self, Self::Running { .. } | Self::Runnable(_))
    }

    /// What it is asleep in, if it is in either kind of sleep.
    pub fn blocked_on(&self) -> Option<&About> {
        match self {
            Self::Sleeping(about) | Self::Uninterruptible(about) => Some(about),
            _ => None,
        }
    }

    /// Whether it is asleep because another thread holds a lock.
    pub fn is_contending(&self) -> bool {
        matches!(self.blocked_on(), Some(About::Wait(label)) if label.role.is_contention())
    }
}
