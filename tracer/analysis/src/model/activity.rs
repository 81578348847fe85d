//! What a stack's time went to.

use std::fmt;
use std::rc::Rc;

use tracer_record::Sysno;
use tracer_syscall::{self as syscall, nr};

use crate::model::about::About;
use crate::model::backtrace::Backtrace;
use crate::model::role::Role;

/// A part of the profile: nanoseconds, or for [`Activity::Growth`] bytes.
#[derive(Clone, Copy, Debug)]
pub struct Spent {
    pub activity: Activity,
    pub amount: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    User,
    Kernel(Cause),
    Interrupt,
    Blocked(Cause),
    /// Asleep for want of work.
    Idle(Cause),
    /// Asleep on a futex of unknown purpose, which may be either of those.
    Undecided,
    Queued,
    /// It got more memory from the kernel.
    Growth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Call(Sysno),
    Wait(Role),
    /// Outside a call, little else takes a thread into the kernel for long.
    Fault,
}

impl Activity {
    /// What it is to sleep in this call, or outside any.
    pub fn asleep_in(call: Option<Sysno>, about: &About) -> Self {
        match (about, Cause::of(call, about)) {
            (About::Wait(label), _) if label.is_undecided() => Self::Undecided,
            (_, cause) if cause.is_idle() => Self::Idle(cause),
            (_, cause) => Self::Blocked(cause),
        }
    }

    pub fn is_on_cpu(self) -> bool {
        matches!(self, Self::User | Self::Kernel(_) | Self::Interrupt)
    }

    /// A name for it on top of the user's stack, if that stack does not say it all.
    pub fn leaf(self) -> Option<String> {
        Some(match self {
            Self::User | Self::Growth => return None,
            Self::Kernel(cause) => format!("[kernel: {cause}]"),
            Self::Interrupt => "[kernel: interrupt]".into(),
            Self::Blocked(cause) => format!("[blocked: {cause}]"),
            Self::Idle(cause) => format!("[idle: {cause}]"),
            Self::Undecided => "[futex of unknown purpose]".into(),
            Self::Queued => "[run queue]".into(),
        })
    }
}

impl Cause {
    pub fn of(call: Option<Sysno>, about: &About) -> Self {
        match (about, call) {
            (About::Wait(label), _) => Self::Wait(label.role),
            (_, Some(nr)) => Self::Call(nr),
            (_, None) => Self::Fault,
        }
    }

    /// Whether it is how a thread waits for its next piece of work. A plain sleep is not, since that
    /// is as often a delay in the middle of one.
    pub fn is_idle(self) -> bool {
        use nr::*;
        match self {
            Self::Wait(role) => {
                matches!(role, Role::Join | Role::Condvar | Role::Park | Role::Channel)
            }
            Self::Call(
                EPOLL_WAIT | EPOLL_PWAIT | EPOLL_PWAIT2 | POLL | PPOLL | SELECT | PSELECT6,
            ) => true,
            Self::Call(
                ACCEPT | ACCEPT4 | WAIT4 | WAITID | PAUSE | RT_SIGSUSPEND | RT_SIGTIMEDWAIT,
            ) => true,
            Self::Call(_) | Self::Fault => false,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(nr) => f.write_str(&syscall::name(*nr)),
            Self::Wait(role) => f.write_str(role.name()),
            Self::Fault => f.write_str("page fault"),
        }
    }
}

/// A stack of a profile that is made from totals, and not from samples as they come.
#[derive(Clone)]
pub struct WeighedStack {
    /// What stands below its outermost frame, and above its innermost.
    pub root: String,
    pub leaf: String,
    pub stack: Rc<Backtrace>,
    pub amount: u64,
}
