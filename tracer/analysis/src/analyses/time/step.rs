//! What a stretch of time has gone on.

use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::FxBuildHasher;
use tracer_record::escape::Escaped;
use tracer_record::{Sysno, Target};
use tracer_syscall::{self as syscall, descriptors, nr};

use super::{Doing, StepRow};
use crate::analyses::prelude::*;
use crate::model::descriptors::{Descriptor, Endpoint};
use crate::model::{FutexLabel, Role, is_epoll_wait};

pub const UNEXAMINED: &str = "an await that was not seen";

/// What was done and on what, wherever in the code that was.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub doing: Doing,
    pub on: On,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum On {
    Nothing,
    Words(&'static str),
    Call(Sysno),
    Endpoint(Endpoint),
    /// A futex, with the static that it is in.
    Futex(Role, Option<Rc<str>>),
    /// A program that the command has started.
    Other(Rc<str>),
}

/// One wait. Paths share it, and so learn of its stack and its outcome, which come only after its end.
#[derive(Debug)]
pub struct Wait {
    pub step: RefCell<Step>,
    /// With how many like it the sample stands for.
    pub stack: OnceCell<(Rc<Backtrace>, u64)>,
    /// Whether it is one whole call. What a census sees may be any number of awaits in a row.
    pub is_countable: bool,
}

impl Step {
    pub const fn new(doing: Doing, on: On) -> Self {
        Self { doing, on }
    }

    /// For a thread that sleeps in `call`, or outside any.
    pub fn asleep_in(core: &Core, thread: &Thread, call: Option<&OpenCall>) -> Self {
        use nr::*;
        let Some(call) = call else {
            return match core.visibility.every_call {
                true => Self::new(Doing::File, On::Words("a page fault")),
                false => Self::new(Doing::Unknown, On::Nothing),
            };
        };
        if let About::Wait(label) = &call.about {
            return Self::at_futex(label);
        }
        let fd = descriptors::awaited(call.nr, call.args, call.entry.view());
        let descriptor = fd.and_then(|fd| core.descriptors.get(&thread.process, fd));
        let descriptor = descriptor.filter(|descriptor| descriptor.is_known_at(call.entered));
        let on = |fd| On::Endpoint(descriptor.map_or(Endpoint::Unknown(fd), |it| it.endpoint(fd)));
        let doing = match call.nr {
            NANOSLEEP | CLOCK_NANOSLEEP | RESTART_SYSCALL => {
                return Self::new(Doing::Sleep, On::Nothing);
            }
            CONNECT
                if let Some(address) = descriptors::peer(
                    call.nr,
                    call.args,
                    call.entry.view(),
                    Snippets::default(),
                ) && let Some(peer) = descriptor.and_then(|it| it.connected_to(&address)) =>
            {
                return Self::new(Doing::Socket, On::Endpoint(peer));
            }
            _ if descriptors::is_file_lock(call.nr, call.args) => Doing::FileLock,
            WAIT4 | WAITID | VFORK | CLONE | CLONE3 => {
                return Self::new(Doing::Child, On::Words("a child process"));
            }
            ACCEPT | ACCEPT4 | CONNECT | RECVFROM | RECVMSG | SENDTO | SENDMSG => Doing::Socket,
            _ if let Some(doing) = descriptor.and_then(Doing::through) => doing,
            FSYNC | FDATASYNC | SYNC | SYNCFS | MSYNC | EXECVE => Doing::File,
            _ if descriptors::takes_path(call.nr) => Doing::File,
            _ => Doing::Unknown,
        };
        Self::new(doing, fd.map_or(On::Call(call.nr), on))
    }

    fn at_futex(label: &FutexLabel) -> Self {
        let doing = match label.role {
            Role::Join => Doing::Child,
            Role::Channel | Role::Condvar | Role::Park | Role::Barrier => Doing::Channel,
            _ if label.has_holder() => Doing::Lock,
            _ => Doing::Unknown,
        };
        Self::new(doing, On::Futex(label.role, label.variable.clone()))
    }

    /// Whether it is a server's wait for its next client or request.
    pub fn is_for_clients(&self) -> bool {
        matches!(&self.on, On::Endpoint(it) if it.is_serving())
    }

    /// Whether this is how tokio parks a thread.
    pub fn may_be_parking(&self) -> bool {
        match self.on {
            On::Futex(role, _) => matches!(role, Role::Condvar | Role::Futex),
            On::Call(nr) => is_epoll_wait(nr),
            _ => false,
        }
    }
}

impl Doing {
    /// What it is to wait for this descriptor, if its kind says that.
    pub(super) fn through(descriptor: &Descriptor) -> Option<Self> {
        match descriptor.target.as_deref()? {
            Target::File(_) => Some(Self::File),
            Target::Pipe => Some(Self::Pipe),
            Target::Socket(_) => Some(Self::Socket),
            Target::Other(_) => None,
        }
    }
}

impl On {
    pub fn describe(&self) -> Option<String> {
        (*self != Self::Nothing).then(|| self.to_string())
    }
}

impl fmt::Display for On {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => Ok(()),
            Self::Words(words) => f.write_str(words),
            Self::Call(nr) => f.write_str(&syscall::name(*nr)),
            Self::Endpoint(endpoint) => endpoint.fmt(f),
            Self::Futex(role, None) => f.write_str(role.name()),
            Self::Futex(role, Some(variable)) => {
                write!(f, "{} {}", role.name(), Escaped(variable.as_bytes()))
            }
            Self::Other(title) => f.write_str(title),
        }
    }
}

impl Wait {
    /// A wait with no stack, of which there is no count.
    pub fn plain(doing: Doing, on: On) -> Rc<Self> {
        Self::at(Step::new(doing, on), None)
    }

    pub fn at(step: Step, stack: Option<Rc<Backtrace>>) -> Rc<Self> {
        let stack = stack.map_or_else(OnceCell::new, |stack| (stack, 1).into());
        Rc::new(Self { step: step.into(), stack, is_countable: false })
    }

    pub fn counted(step: Step, stack: Option<Rc<Backtrace>>) -> Rc<Self> {
        let stack = stack.map_or_else(OnceCell::new, |stack| (stack, 1).into());
        Rc::new(Self { step: step.into(), stack, is_countable: true })
    }

    /// A client library's task waits for its peer on behalf of the program's own code, which has this stack.
    pub fn on_behalf_of(&self, stack: &Rc<Backtrace>) -> Option<Rc<Self>> {
        let is_librarys =
            self.doing() == Doing::Socket && self.backtrace().is_none_or(|it| !it.has_own_code());
        is_librarys.then(|| Self::at(self.step.borrow().clone(), Some(stack.clone())))
    }

    pub fn is_for_clients(&self) -> bool {
        self.step.borrow().is_for_clients()
    }

    pub fn row(&self, time: Nanos) -> StepRow {
        StepRow::new(&self.step.borrow(), self.backtrace().map(|it| &**it), time)
    }

    pub fn doing(&self) -> Doing {
        self.step.borrow().doing
    }

    pub fn backtrace(&self) -> Option<&Rc<Backtrace>> {
        self.stack.get().map(|(stack, _)| stack)
    }

    /// Equal for waits on one thing, by one chain of the program's own functions.
    pub fn place(&self) -> u64 {
        FxBuildHasher.hash_one((&*self.step.borrow(), self.backtrace().map(|it| it.own_hash())))
    }
}
