//! One step in the answer to "why was this wait long?".

use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use tracer_record::units::Span;
use tracer_record::{Nanos, Sysno};
use tracer_syscall::{self as syscall, nr};

use crate::model::about::About;
use crate::model::activity::Cause;
use crate::model::backtrace::Backtrace;
use crate::model::locks::FutexLabel;
use crate::model::snapshot::{Addr, Chain, ChainLink, Doing};
use crate::model::thread::Who;

/// Two threads that take turns would otherwise make a chain as long as the trace.
const LONGEST_CHAIN: usize = 6;

/// What a thread did for some time, and who kept it waiting if that was a wait.
#[derive(Clone, Debug)]
pub struct Link {
    pub who: Who,
    pub(super) began: Nanos,
    pub(super) time: Nanos,
    pub(super) action: Action,
    pub(super) stack: Option<Rc<Backtrace>>,
    pub(super) because: Option<Rc<Link>>,
    /// If it did that while it held a lock, the whole of that hold.
    pub hold: Option<Range<Nanos>>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Computing,
    Queued,
    Call(Sysno),
    Wait(FutexLabel),
}

impl Action {
    pub fn of_call(nr: Sysno, about: &About) -> Self {
        match about {
            About::Wait(label) => Self::Wait(label.clone()),
            _ => Self::Call(nr),
        }
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Computing, Self::Computing) | (Self::Queued, Self::Queued) => true,
            (Self::Call(one), Self::Call(other)) => one == other,
            (Self::Wait(one), Self::Wait(other)) => one.lock.canonical() == other.lock.canonical(),
            _ => false,
        }
    }

    /// Whether it is how a thread waits for its next piece of work, or cannot be told from that.
    pub(super) fn may_be_idle(&self) -> bool {
        match self {
            Self::Computing | Self::Queued => false,
            &Self::Call(nr) => Cause::Call(nr).is_idle(),
            Self::Wait(label) => label.is_undecided() || Cause::Wait(label.role).is_idle(),
        }
    }

    pub fn describe(&self) -> Doing {
        let is_idle = self.may_be_idle();
        match self {
            Self::Computing => Doing::Computing,
            Self::Queued => Doing::Queued,
            Self::Call(nr::NANOSLEEP | nr::CLOCK_NANOSLEEP) => Doing::Sleeping,
            &Self::Call(nr) => Doing::Call { name: syscall::name(nr).into(), is_idle },
            Self::Wait(label) => {
                let on = fmt::from_fn(|f| label.write_name(f)).to_string();
                Doing::Waiting { on, is_idle }
            }
        }
    }
}

impl Link {
    pub(super) fn end(&self) -> Nanos {
        self.began.saturating_add(self.time)
    }

    /// How much of it falls after `since`.
    pub(super) fn time_since(&self, since: Nanos) -> Nanos {
        self.end().saturating_sub(since.max(self.began))
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |link| link.because.as_deref())
    }

    /// Its cause, cut short if need be, so that one more link can go before it.
    pub(super) fn bounded_cause(&self) -> Option<Rc<Self>> {
        fn cut(link: &Link, room: usize) -> Rc<Link> {
            let because =
                link.because.as_ref().filter(|_| room > 1).map(|next| cut(next, room - 1));
            Rc::new(Link { because, ..link.clone() })
        }
        let (cause, room) = (self.because.as_ref()?, LONGEST_CHAIN - 2);
        Some(if cause.chain().count() > room { cut(cause, room) } else { cause.clone() })
    }

    /// Equal for chains that begin at the same place in the code and end at the same place.
    pub(super) fn shape(&self) -> [Option<u64>; 2] {
        let last = self.chain().last().unwrap_or(self);
        [self, last].map(|link| link.stack.as_ref()?.site_hash())
    }

    pub(super) fn describe(&self) -> Chain {
        let describe = |link: &Self| ChainLink {
            pid: link.who.thread.pid,
            tid: link.who.tid,
            name: link.who.name().map(|name| name.to_string()),
            task: link.who.task_id(),
            ts: link.began,
            duration_ns: link.time,
            doing: link.action.describe(),
            addr: match &link.action {
                Action::Wait(label) if label.has_holder() => Some(Addr(label.lock.addr)),
                _ => None,
            },
            site: link.stack.as_ref().and_then(|stack| Some(stack.site()?.describe())),
        };
        Chain { links: self.chain().map(describe).collect(), text: self.to_string() }
    }
}

/// `request[7] waited 90 ms for mutex CACHE, whose holder refresher[8] waited 85 ms in fsync`.
impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.who)?;
        if let Some(task) = self.who.task_id() {
            write!(f, " (task {task})")?;
        }
        let time = Span(self.time);
        match self.action.describe() {
            Doing::Computing => write!(f, " computed for {time}")?,
            Doing::Queued => write!(f, " waited {time} for a CPU")?,
            Doing::Sleeping => write!(f, " slept {time}")?,
            Doing::Call { name, .. } => write!(f, " waited {time} in {name}")?,
            Doing::Waiting { on, .. } => write!(f, " waited {time} for {on}")?,
        }
        if let Some(site) = self.stack.as_ref().and_then(|stack| stack.site()) {
            write!(f, " ({site})")?;
        }
        match (&self.because, &self.action) {
            (Some(cause), Action::Wait(label)) if label.has_holder() => {
                write!(f, ", whose holder {cause}")
            }
            (Some(cause), _) => write!(f, ", while its waker {cause}"),
            (None, _) => Ok(()),
        }
    }
}
