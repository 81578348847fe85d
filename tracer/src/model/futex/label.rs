//! What a futex is, and how we know.

use std::fmt;
use std::rc::Rc;

use crate::escape::Escaped;
use crate::model::backtrace::Site;
use crate::model::{Backtrace, Role, Thread};
use crate::record::Tid;

#[derive(Clone, Debug)]
pub struct FutexLabel {
    pub addr: u64,
    pub role: Role,
    pub evidence: Evidence,
    /// The thread that a join waits for.
    pub target: Option<Rc<Thread>>,
    /// The thread that held a pthread mutex when the wait began. Rust's locks do not record one.
    pub holder: Option<Tid>,
    /// The static that the word is part of.
    pub variable: Option<Rc<str>>,
    /// The waiter's.
    pub backtrace: Option<Rc<Backtrace>>,
    pub(in crate::model) word_is_the_waiters: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    Address,
    Caller,
    /// They narrow it down to this, and decide nothing.
    Arguments(&'static str),
    None,
}

impl Evidence {
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Address => Some("address"),
            Self::Caller => Some("caller"),
            Self::Arguments(_) => Some("arguments"),
            Self::None => None,
        }
    }
}

impl FutexLabel {
    pub(super) fn new(addr: u64, role: Role, evidence: Evidence) -> Self {
        Self {
            addr,
            role,
            evidence,
            target: None,
            holder: None,
            variable: None,
            backtrace: None,
            word_is_the_waiters: false,
        }
    }

    pub fn held_by(&self, holder: Option<Tid>) -> Self {
        Self { holder, ..self.clone() }
    }

    pub fn site(&self) -> Option<Site<'_>> {
        self.backtrace.as_ref()?.site()
    }

    /// The label without the place where it was waited for.
    pub fn write_name(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        match self.evidence {
            Evidence::Arguments(guess) => write!(out, "futex ({guess})")?,
            _ => out.write_str(self.role.name())?,
        }
        match (&self.target, &self.variable) {
            (Some(thread), _) => write!(out, " {thread}"),
            (_, Some(variable)) => write!(out, " {}", Escaped(variable.as_bytes())),
            _ => Ok(()),
        }
    }
}

/// `join worker-0`, `mutex pool::CACHE at pool.rs:41`.
impl fmt::Display for FutexLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_name(f)?;
        if let Some(site) = self.site().filter(|_| self.target.is_none()) {
            write!(f, " at {site:#}")?;
        }
        self.holder.map_or(Ok(()), |tid| write!(f, ", held by thread {tid}"))
    }
}
