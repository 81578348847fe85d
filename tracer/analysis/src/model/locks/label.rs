//! What a futex is, and how we know.

use std::fmt;
use std::rc::Rc;

use tracer_record::Tid;
use tracer_record::escape::Escaped;

use crate::model::backtrace::Backtrace;
use crate::model::frame::Site;
use crate::model::role::Role;
use crate::model::thread::Thread;

/// The guess for a word that has the value of a contended mutex of musl's.
pub(super) const PROBABLY_A_MUTEX: &str = "probably a mutex";
/// The guesses for a word that has the value of a contended lock of std's, which a condvar's counter
/// may happen to have too.
pub(super) const MUTEX_OR_CONDVAR: &str = "mutex or condvar";
pub(super) const RWLOCK_OR_CONDVAR: &str = "rwlock or condvar";
/// The guess for a word that has the value of a parked thread's.
pub(super) const PARK_OR_RWLOCK: &str = "park, channel or rwlock";

/// Tells one lock from another, in one address space. Every table and finding goes by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LockId {
    /// The lock's own address. A lock may have several futex words, and parking_lot's have none.
    pub addr: u64,
    /// The inode of the library whose data it lies in, since another may be loaded at the same place.
    pub(super) file: u64,
    /// Where the word belongs to the waiter or to a joined thread, the call site is all there is.
    pub(super) site: Option<u64>,
}

impl LockId {
    /// Equal for all waits for the same thing.
    pub fn canonical(self) -> Self {
        if self.site.is_some() { Self { addr: 0, file: 0, ..self } } else { self }
    }
}

#[derive(Clone, Debug)]
pub struct FutexLabel {
    pub lock: LockId,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    Address,
    /// It holds its owner's tid, as that of a robust or priority-inheritance mutex does.
    Word,
    Caller,
    /// They narrow it down to this, and decide nothing.
    Arguments(&'static str),
    None,
}

impl Evidence {
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Address => Some("address"),
            Self::Word => Some("word"),
            Self::Caller => Some("caller"),
            Self::Arguments(_) => Some("arguments"),
            Self::None => None,
        }
    }
}

impl FutexLabel {
    pub(super) fn new(addr: u64, role: Role, evidence: Evidence) -> Self {
        Self {
            lock: LockId { addr, file: 0, site: None },
            role,
            evidence,
            target: None,
            holder: None,
            variable: None,
            backtrace: None,
        }
    }

    /// Whoever wakes a wait for it has held it until then.
    pub fn has_holder(&self) -> bool {
        self.role.is_contention() || self.evidence == Evidence::Arguments(PROBABLY_A_MUTEX)
    }

    /// Nothing says whether the waiter is kept from a lock or has nothing to do.
    pub fn is_undecided(&self) -> bool {
        let is_like_a_lock = matches!(
            self.evidence,
            Evidence::Arguments(PROBABLY_A_MUTEX | MUTEX_OR_CONDVAR | RWLOCK_OR_CONDVAR)
        );
        self.role == Role::Futex && !is_like_a_lock
    }

    /// A condvar's waiter lets a mutex go for the length of its wait.
    pub fn may_be_condvar(&self) -> bool {
        match self.role {
            Role::Futex => {
                !matches!(self.evidence, Evidence::Arguments(PROBABLY_A_MUTEX | PARK_OR_RWLOCK))
            }
            role => role == Role::Condvar,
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
        if let Some(tid) = self.holder {
            write!(f, ", held by thread {tid}")?;
        }
        Ok(())
    }
}
