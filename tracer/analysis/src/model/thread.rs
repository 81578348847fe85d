//! Who a thread is. Events and regions share this, and so learn of a name that comes after them.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;

use tracer_record::{Name, Nanos, Pid, TaskId, Tid};

use super::hold::{LONG_HOLD, SHORT_HOLD};
use super::task::Task;

/// A runtime names its thread within this many calls, if it names it at all.
const CALLS_TO_SETTLE: u64 = 6;

slotmap::new_key_type! {
    /// The parts index their tables by these. Unlike ids, they are never reused.
    pub struct ThreadKey;
    pub struct ProcessKey;
    /// An address space. An exec gives a process a new one, and a `vfork` child shares its parent's.
    pub struct ImageKey;
}

#[derive(Debug)]
pub struct Process {
    pub(crate) key: ProcessKey,
    pub pid: Pid,
    pub(crate) image: Cell<ImageKey>,
}

#[derive(Debug)]
pub struct Thread {
    pub(crate) key: ThreadKey,
    pub(crate) process: Rc<Process>,
    /// Counts threads in order of birth.
    pub serial: u64,
    pub pid: Pid,
    tid: Cell<Tid>,
    name: Cell<Option<Name>>,
    /// The name for events from before its first rename.
    birth_name: Cell<Option<Name>>,
    /// It still has the name of the thread that spawned it.
    unnamed: Cell<bool>,
    calls: Cell<u64>,
    is_exiting: Cell<bool>,
    ended: Cell<bool>,
    is_selected: Cell<bool>,
    task: RefCell<Option<Rc<Task>>>,
    is_task_selected: Cell<bool>,
    is_in_chosen_request: Cell<bool>,
    /// The start of the stack that it is on, while that is known to be a fiber's.
    fiber: Cell<Option<u64>>,
}

impl Thread {
    pub(crate) fn new(
        key: ThreadKey,
        serial: u64,
        process: Rc<Process>,
        tid: Tid,
        name: Option<Name>,
        is_inherited: bool,
    ) -> Self {
        Self {
            key,
            serial,
            pid: process.pid,
            process,
            tid: tid.into(),
            name: name.into(),
            birth_name: name.into(),
            unnamed: is_inherited.into(),
            calls: 0.into(),
            is_exiting: false.into(),
            ended: false.into(),
            is_selected: true.into(),
            task: None.into(),
            is_task_selected: true.into(),
            is_in_chosen_request: true.into(),
            fiber: None.into(),
        }
    }

    pub fn tid(&self) -> Tid {
        self.tid.get()
    }

    /// The latest name, as the kernel has it.
    pub fn name(&self) -> Option<Name> {
        self.name.get()
    }

    /// No thread of the trace was seen before it. Serials count from 1.
    pub fn is_first(&self) -> bool {
        self.serial == 1
    }

    /// The model may know this before the events that a view has seen say so.
    pub fn has_ended(&self) -> bool {
        self.ended.get()
    }

    pub fn is_unnamed(&self) -> bool {
        self.unnamed.get()
    }

    #[inline]
    pub(crate) fn image(&self) -> ImageKey {
        self.process.image.get()
    }

    /// How many calls it has entered.
    pub(crate) fn calls(&self) -> u64 {
        self.calls.get()
    }

    /// Its last call was `exit`, so it ends by itself and not with its process.
    pub(crate) fn is_exiting(&self) -> bool {
        self.is_exiting.get()
    }

    /// `--thread` matches it, by the name that it has now.
    pub(crate) fn is_selected(&self) -> bool {
        self.is_selected.get()
    }

    /// `--task` and `--endpoint` match the work that it is doing now, or were not given.
    pub(crate) fn is_task_selected(&self) -> bool {
        self.is_task_selected.get() && self.is_in_chosen_request.get()
    }

    /// What it does now counts in the totals.
    pub(crate) fn is_counted(&self) -> bool {
        self.is_selected() && self.is_task_selected()
    }

    pub(crate) fn task(&self) -> Option<Rc<Task>> {
        self.task.borrow().clone()
    }

    #[inline]
    pub(crate) fn task_id(&self) -> Option<TaskId> {
        self.task.borrow().as_ref().map(|task| task.id)
    }

    pub(crate) fn fiber(&self) -> Option<u64> {
        self.fiber.get()
    }

    pub(crate) fn set_task(&self, task: Option<Rc<Task>>, is_selected: bool) {
        self.task.replace(task);
        self.is_task_selected.set(is_selected);
    }

    pub(crate) fn set_in_chosen_request(&self, is_in: bool) {
        self.is_in_chosen_request.set(is_in);
    }

    pub(crate) fn set_fiber(&self, stack: Option<u64>) {
        self.fiber.set(stack);
    }

    #[inline]
    pub(crate) fn set_calls(&self, calls: u64, is_exiting: bool) {
        self.calls.set(calls);
        self.is_exiting.set(is_exiting);
    }

    pub(crate) fn set_tid(&self, tid: Tid) {
        self.tid.set(tid);
    }

    pub(crate) fn set_ended(&self) {
        self.ended.set(true);
    }

    pub(crate) fn set_selected(&self, is_selected: bool) {
        self.is_selected.set(is_selected);
    }

    pub(crate) fn set_name(&self, name: Name) {
        if self.is_unnamed() {
            self.unnamed.set(false);
            self.birth_name.set(Some(name));
        }
        self.name.set(Some(name));
    }

    fn is_newborn(&self) -> bool {
        self.is_unnamed() && self.calls() < CALLS_TO_SETTLE
    }

    /// How long an event about it is worth holding for a name.
    pub(crate) fn hold_time(&self) -> Nanos {
        if !self.is_unnamed() || self.has_ended() {
            0
        } else if self.is_newborn() {
            LONG_HOLD
        } else {
            SHORT_HOLD
        }
    }
}

/// In a sentence. An inherited name would point at the wrong thread, so the tid stands in for it.
impl fmt::Display for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) if !self.is_unnamed() => write!(f, "{name}"),
            _ => write!(f, "thread {}", self.tid()),
        }
    }
}

/// A thread at one moment.
#[derive(Clone, Debug)]
pub struct Who {
    pub thread: Rc<Thread>,
    pub tid: Tid,
    pub task: Option<Rc<Task>>,
    /// The start of its stack.
    pub fiber: Option<u64>,
    /// `--endpoint` matches a request that it has in hand, or was not given.
    pub is_in_chosen_request: bool,
    name: Option<Name>,
    is_newborn: bool,
}

impl Who {
    pub(crate) fn now(thread: &Rc<Thread>) -> Self {
        let is_newborn = thread.is_newborn();
        let name = if is_newborn { None } else { thread.name() };
        Self {
            thread: thread.clone(),
            tid: thread.tid(),
            task: thread.task(),
            fiber: thread.fiber(),
            is_in_chosen_request: thread.is_in_chosen_request.get(),
            name,
            is_newborn,
        }
    }

    /// Only a thread's first events wait for its name. Many threads never get one.
    pub(crate) fn hold_time(&self) -> Nanos {
        match &self.task {
            _ if self.is_newborn => self.thread.hold_time(),
            Some(task) if task.is_name_awaited && task.future().is_none() => 2 * SHORT_HOLD,
            _ => 0,
        }
    }

    pub fn task_id(&self) -> Option<TaskId> {
        self.task.as_ref().map(|task| task.id)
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

/// How a thread has shown which stack it is on.
#[derive(Clone, Copy, PartialEq)]
pub enum FiberSighting {
    Call,
    Timer,
    Other,
}
