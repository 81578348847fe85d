//! Which async task a thread is running. Events share this, and so learn of a name that comes after them.

use std::cell::OnceCell;
use std::fmt;
use std::rc::Rc;

use tracer_record::code_names::path_in_package;
use tracer_record::escape::Escaped;
use tracer_record::{FutureId, FutureKind, TaskId};

#[derive(Debug)]
pub struct Task {
    pub id: TaskId,
    pub(crate) future: OnceCell<Rc<Future>>,
    /// Its events are worth holding back until its future is known.
    pub(crate) is_name_awaited: bool,
}

/// What all tasks that run the same code have in common. Its text is escaped.
#[derive(Debug)]
pub struct Future {
    pub(crate) id: FutureId,
    pub name: String,
    /// `src/main.rs:41`.
    pub place: Option<String>,
    /// A closure that was handed to a pool of threads.
    pub is_blocking: bool,
}

impl Task {
    pub fn future(&self) -> Option<&Future> {
        self.future.get().map(|future| &**future)
    }
}

/// `task 17 (svc::refresh)`.
impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.future() {
            Some(future) => write!(f, "task {} ({})", self.id, future.name),
            None => write!(f, "task {}", self.id),
        }
    }
}

impl Future {
    pub(crate) fn of(kind: &FutureKind) -> Self {
        let place = |(file, line): &(String, u32)| {
            format!("{}:{line}", Escaped(path_in_package(file).as_bytes()))
        };
        Self {
            id: kind.id,
            name: Escaped(kind.name.as_bytes()).to_string(),
            place: kind.place.as_ref().map(place),
            is_blocking: kind.is_blocking,
        }
    }
}

/// A function may have many async blocks, so the place is part of the title.
impl fmt::Display for Future {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Some(place) => write!(f, "{} at {place}", self.name),
            None => f.write_str(&self.name),
        }
    }
}
