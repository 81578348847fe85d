//! Which async task a thread is running. Events share this, and so learn of a name that comes after them.

use std::cell::OnceCell;
use std::fmt;
use std::rc::Rc;

use tracer_record::escape::Escaped;
use tracer_record::source_path::SourcePath;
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
            format!("{}:{line}", Escaped(SourcePath::of(file).in_package.as_bytes()))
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
        f.write_str(&future_title(&self.name, self.place.as_deref()))
    }
}

/// In a stripped binary a future is named for its place, which is then not given twice.
pub(crate) fn future_title(name: &str, place: Option<&str>) -> String {
    match place.filter(|place| !name.ends_with(place)) {
        Some(place) => format!("{name} at {place}"),
        None => name.into(),
    }
}
