//! What the model tells the views: one thing that happened, and what it is about.

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use tracer_record::{
    Access, Ending, FoundState, Name, Nanos, RingOperation, Session, SigInfo, SnippetBuf,
    SwitchReason, Sysno, Tampering, TaskStep, Tid,
};
use tracer_syscall as syscall;

use super::about::About;
use super::activity::Spent;
use super::backtrace::Backtrace;
use super::causes::Link;
use super::hold::SHORT_HOLD;
use super::locks::label::FutexLabel;
use super::role::Role;
use super::state::{Rival, State};
use super::task::Task;
use super::thread::Who;

/// Takes a model's events. The model calls it with each one in order, once its meaning is known.
pub trait View {
    fn event(&mut self, event: &Event) -> Result<()>;

    /// The source has nothing more for the moment, so what is buffered should be written.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The view of a model that is wanted only for its snapshots.
impl View for () {
    fn event(&mut self, _: &Event) -> Result<()> {
        Ok(())
    }
}

impl<V: View + ?Sized> View for Box<V> {
    #[inline]
    fn event(&mut self, event: &Event) -> Result<()> {
        (**self).event(event)
    }

    fn flush(&mut self) -> Result<()> {
        (**self).flush()
    }
}

impl<A: View, B: View> View for (A, B) {
    fn event(&mut self, event: &Event) -> Result<()> {
        self.0.event(event)?;
        self.1.event(event)
    }

    fn flush(&mut self) -> Result<()> {
        self.0.flush()?;
        self.1.flush()
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    /// For a call, the time of its entry, unless it is [`Phase::Resumed`].
    pub ts: Nanos,
    /// `None` for what concerns the whole trace.
    pub who: Option<Who>,
    pub what: What,
    pub about: About,
    pub backtrace: Option<Rc<Backtrace>>,
}

#[derive(Clone, Debug)]
pub enum What {
    Begin(Rc<Session>),
    /// The trace is a flight recorder's, and what comes before `start` is only prelude.
    Window {
        start: Nanos,
    },
    /// Everything up to now has been passed on.
    Tick,
    Lost {
        count: u64,
    },
    Finish(Summary),
    /// A process's totals have changed. Only on request.
    Gauges(Box<Gauges>),
    /// The thread is in this state from now on. Only on request. Each thread's are in order, but
    /// one may be dated before events that have come already.
    Transition(State),
    /// A part of the profile, for the event's backtrace. Only on request.
    Spent(Spent),

    Call(Call),
    /// An io_uring operation, as an event of the thread that has submitted it.
    Ring(RingOperation),
    /// [`Event::about`] has the child.
    Spawn,
    /// A thread that was there before we looked, or that we had lost sight of.
    Found(FoundState),
    Rename {
        from: Option<Name>,
    },
    Exec {
        path: Rc<[u8]>,
    },
    /// `status` is a wait status.
    End {
        status: i32,
    },
    Released,

    SwitchOut {
        cpu: u16,
        reason: SwitchReason,
        next: Option<Rival>,
    },
    /// `waited` is its time in the run queue.
    SwitchIn {
        cpu: u16,
        waited: Option<Nanos>,
    },
    Wake {
        by: Option<Who>,
    },

    Signal {
        info: SigInfo,
        by: Option<Who>,
        ignored: bool,
    },
    /// Under `--polls`. `took` is the task's time in the queue before a poll, or in the poll at its end.
    TaskStep {
        step: TaskStep,
        task: Rc<Task>,
        took: Option<Nanos>,
    },
    /// `kind` is `None` if the trace ended, or lost the evidence, before it could tell.
    Fault {
        addr: u64,
        access: Option<Access>,
        kind: Option<FaultKind>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gauges {
    pub threads: u32,
    /// Bytes of address space, in the order of [`Role::ALL`]. `None` from a loss until the next survey.
    pub by_role: Option<[u64; Role::MEMORY_ROLES]>,
    /// Resident or swapped out, and backed by no file. `None` until it has been measured.
    pub anonymous_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub lost: u64,
    pub ending: Ending,
}

impl Summary {
    pub fn is_complete(self) -> bool {
        self.lost == 0 && self.ending != Ending::Cut
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub nr: Sysno,
    pub args: [u64; 6],
    pub entry: SnippetBuf,
    pub entered: Nanos,
    /// It was under way when we first looked, so it began before `entered`.
    pub was_found: bool,
    pub exit: Option<Return>,
    pub phase: Phase,
    /// On request, the traced threads that it mentions, by the ids that it knows them by.
    pub named_threads: Vec<(Tid, Who)>,
    /// The thread of an exec, as it was at the entry. By the return that has another name, and may have another tid.
    pub caller: Option<Rc<Who>>,
    pub tampering: Tampering,
}

#[derive(Clone, Debug)]
pub struct Return {
    pub ts: Nanos,
    /// `None` in a light trace. `ts` is then the end of the call's sleep, or if it had none its entry.
    pub ret: Option<i64>,
    pub memory: SnippetBuf,
    /// Who kept it waiting, if it was long. Only a model with totals or a timeline works that out.
    pub because: Option<Rc<Link>>,
}

/// A call is one `Whole` event, or an `Unfinished` and later a `Resumed` one. Either may end with
/// no [`Return`]: it never came back, or we did not see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Whole,
    Unfinished,
    Resumed,
}

impl Call {
    /// Who kept it waiting, as a sentence.
    pub fn cause(&self) -> Option<String> {
        self.exit.as_ref()?.because.as_ref().map(|link| link.to_string())
    }

    /// The thread in that sentence, and the part of `span` in which it was in the way. A lock may pass
    /// through several hands during one wait.
    pub fn kept_waiting_by(&self, span: &Range<Nanos>) -> Option<(&Who, Range<Nanos>)> {
        let link = self.exit.as_ref()?.because.as_ref()?;
        let hold = link.hold.as_ref().unwrap_or(span);
        let part = hold.start.max(span.start)..hold.end.min(span.end);
        (!part.is_empty()).then_some((&link.who, part))
    }

    pub fn duration(&self) -> Option<Nanos> {
        self.exit
            .as_ref()
            .filter(|exit| !self.was_found && (exit.ret.is_some() || exit.ts > self.entered))
            .map(|exit| exit.ts.saturating_sub(self.entered))
    }

    pub fn outcome(&self) -> Option<syscall::Outcome> {
        self.exit.as_ref()?.ret.map(syscall::outcome)
    }

    /// The call as the decoder takes it.
    pub fn raw(&self) -> syscall::Call<'_> {
        let exit = self.exit.as_ref().and_then(|exit| Some((exit.ret?, exit.memory.view())));
        let Self { nr, args, tampering, .. } = *self;
        syscall::Call { nr, args, entry: self.entry.view(), exit, tampering }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FaultKind {
    Minor,
    Major,
    Protection,
    Invalid,
}

impl FaultKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Minor => "minor",
            Self::Major => "major",
            Self::Protection => "protection",
            Self::Invalid => "invalid",
        }
    }
}

impl Event {
    /// How long this is worth holding for what may still become known of it.
    #[inline]
    pub(crate) fn hold_time(&self) -> Nanos {
        let of_itself = match self.what {
            What::Call(Call { phase: Phase::Unfinished, .. }) | What::Fault { kind: None, .. } => {
                SHORT_HOLD
            }
            _ => 0,
        };
        let of_subject = match &self.about {
            About::Memory(_, place) => place.region().hold_time(),
            About::Wait(FutexLabel { target: Some(thread), .. }) => thread.hold_time(),
            About::Spawn(spawn) => spawn.child.thread.hold_time(),
            _ => 0,
        };
        of_itself.max(of_subject).max(self.who.as_ref().map_or(0, Who::hold_time))
    }
}
