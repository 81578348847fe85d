//! Who a thread is. Events and regions share this, and so learn of a name that comes after them.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

use super::lookahead::{BRIEFLY, PATIENTLY};
use crate::record::{Name, Nanos, Pid, Tid};

/// A runtime names its thread within this many calls, if it names it at all.
const CALLS_TO_SETTLE: u64 = 6;

#[derive(Debug)]
pub struct Thread {
    /// Unlike a tid, never reused.
    pub serial: u64,
    pub pid: Pid,
    pub(super) tid: Cell<Tid>,
    name: Cell<Option<Name>>,
    /// The name for events from before its first rename.
    birth_name: Cell<Option<Name>>,
    /// It still has the name of the thread that spawned it.
    unnamed: Cell<bool>,
    pub(super) calls: Cell<u64>,
    pub(super) ended: Cell<bool>,
}

impl Thread {
    pub(super) fn new(
        serial: u64,
        pid: Pid,
        tid: Tid,
        name: Option<Name>,
        inherited: bool,
    ) -> Rc<Self> {
        Rc::new(Self {
            serial,
            pid,
            tid: tid.into(),
            name: name.into(),
            birth_name: name.into(),
            unnamed: inherited.into(),
            calls: 0.into(),
            ended: false.into(),
        })
    }

    pub fn tid(&self) -> Tid {
        self.tid.get()
    }

    /// The latest name, as the kernel has it.
    pub fn name(&self) -> Option<Name> {
        self.name.get()
    }

    /// The model may know this before the events that a view has seen say so.
    pub fn has_ended(&self) -> bool {
        self.ended.get()
    }

    pub fn is_unnamed(&self) -> bool {
        self.unnamed.get()
    }

    pub(super) fn rename(&self, name: Name) {
        if self.unnamed.replace(false) {
            self.birth_name.set(Some(name));
        }
        self.name.set(Some(name));
    }

    /// How long an event about it is worth holding for a name.
    pub(super) fn patience(&self) -> Nanos {
        match self.unnamed.get() && !self.ended.get() {
            false => 0,
            true if self.calls.get() < CALLS_TO_SETTLE => PATIENTLY,
            true => BRIEFLY,
        }
    }
}

/// In a sentence. An inherited name would point at the wrong thread, so the tid stands in for it.
impl fmt::Display for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name().filter(|_| !self.is_unnamed()) {
            Some(name) => write!(f, "{name}"),
            None => write!(f, "thread {}", self.tid()),
        }
    }
}

/// A thread at one moment.
#[derive(Clone, Debug)]
pub struct Who {
    pub thread: Rc<Thread>,
    pub tid: Tid,
    name: Option<Name>,
    is_newborn: bool,
}

impl Who {
    pub(super) fn now(thread: &Rc<Thread>) -> Self {
        let is_newborn = thread.is_unnamed() && thread.calls.get() < CALLS_TO_SETTLE;
        Self {
            thread: thread.clone(),
            tid: thread.tid(),
            name: thread.name().filter(|_| !is_newborn),
            is_newborn,
        }
    }

    /// Only a thread's first events wait for its name. Many threads never get one.
    pub(super) fn patience(&self) -> Nanos {
        if self.is_newborn { self.thread.patience() } else { 0 }
    }

    /// A thread's first few events come before its name, and are given that name all the same.
    pub fn name(&self) -> Option<Name> {
        self.name.or(self.thread.birth_name.get())
    }
}

/// `worker-0[3617]`.
impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "{name}[{}]", self.tid),
            None => write!(f, "?[{}]", self.tid),
        }
    }
}
