//! Where the model's thread and the display's meet. Each side leaves its latest word for the other,
//! so nothing queues up and neither waits.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tracer_record::Nanos;

use super::feed::Frame;
use super::pane::Pane;

#[derive(Default)]
pub struct Link {
    controls: Mutex<Controls>,
    updates: Mutex<Updates>,
    pane: Mutex<Pane>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Launched,
    Attached,
    Recording,
}

/// What the display asks of the model's thread.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Controls {
    pub paused: bool,
    /// The serial of the thread whose events are wanted.
    pub focus: Option<u64>,
    /// A recording plays at two to this power.
    pub speed: i32,
    /// How far to move in a recording.
    pub seek: i64,
    pub save: bool,
    pub quit: bool,
}

/// What the model's thread leaves for the display. What is `None` has not changed.
#[derive(Default)]
pub(super) struct Updates {
    pub frame: Option<Frame>,
    pub events: Option<RecentEvents>,
    pub stage: Option<Stage>,
    pub notice: Option<String>,
    pub has_output: bool,
}

pub(super) struct RecentEvents {
    pub serial: u64,
    /// The events as text, the newest first.
    pub lines: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Live,
    /// Events come faster than the model takes them, so the screen shows the past.
    Behind(Nanos),
    Playing {
        position: Nanos,
        percent: Option<u64>,
    },
    Seeking,
    /// The trace has ended, as this text says.
    Over(String),
}

impl Link {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub fn controls(&self) -> MutexGuard<'_, Controls> {
        lock(&self.controls)
    }

    /// A seek or a save is asked for once, and the rest stand.
    pub fn take_controls(&self) -> Controls {
        let mut controls = self.controls();
        let standing = Controls { seek: 0, save: false, ..*controls };
        std::mem::replace(&mut controls, standing)
    }

    pub fn set_stage(&self, stage: Stage) {
        self.updates().stage = Some(stage);
    }

    /// Shows a line until the next key.
    pub fn notify(&self, notice: String) {
        self.updates().notice = Some(notice);
    }

    /// Adds to the output pane. The bytes may be anything.
    pub fn print(&self, bytes: &[u8]) {
        self.pane().write(bytes);
        self.updates().has_output = true;
    }

    pub(super) fn updates(&self) -> MutexGuard<'_, Updates> {
        lock(&self.updates)
    }

    pub(super) fn pane(&self) -> MutexGuard<'_, Pane> {
        lock(&self.pane)
    }
}

/// A panic on the other side is reported there, and leaves these values whole.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
