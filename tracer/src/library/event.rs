//! The library's events, which are the lines of `--format jsonl`.

use std::collections::VecDeque;
use std::io::{self, BufRead};

use serde::Deserialize;
use tracer_analysis::model::{Model, ModelOptions};
use tracer_record::{Ending, Flow};
use tracer_views::{CallStyle, Jsonl};

use super::{Error, Recording};

/// One thing that happened, and what it means. What is not known is `None`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Nanoseconds since the trace began. A call has the time of its entry, so these are not sorted.
    #[serde(rename = "ts")]
    pub time_ns: u64,
    /// The process. Only a [loss](EventKind::Lost) has none.
    pub pid: Option<u32>,
    /// The thread. Only a [loss](EventKind::Lost) has none.
    pub tid: Option<u32>,
    /// The thread's name.
    pub thread: Option<String>,
    /// The id of the async task that the thread was running.
    pub task: Option<u64>,
    /// What the memory or the futex is for, such as `stack`, `arena` or `mutex`.
    pub role: Option<String>,
    /// What the event means, in the words of the text output.
    pub note: Option<String>,
    /// The functions that led to it, innermost first. It is empty where no stack was taken.
    #[serde(default)]
    pub backtrace: Vec<String>,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    #[serde(skip)]
    json: String,
}

impl Event {
    /// Returns the event as one JSON object, with every field that the manual lists.
    pub fn json(&self) -> &str {
        &self.json
    }
}

/// What happened, with the fields that only this kind of event has.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// A system call.
    #[non_exhaustive]
    Syscall {
        /// The call's name, such as `mmap`.
        name: String,
        /// Each argument, as strace would write it.
        args: Vec<String>,
        /// What it returned, which is -1 for an error. A call that was not seen to return has none.
        ret: Option<i64>,
        /// The name of its error, such as `ENOENT`.
        errno: Option<String>,
        /// How long it took.
        #[serde(rename = "dur")]
        duration_ns: Option<u64>,
    },
    /// The thread has started a thread or a process.
    #[non_exhaustive]
    Spawn {
        /// The new thread.
        child: u32,
        /// The new thread's process.
        child_pid: u32,
    },
    /// The process runs a new program.
    #[non_exhaustive]
    Exec {
        /// The program's file.
        path: String,
    },
    /// The thread has ended.
    #[non_exhaustive]
    Exit {
        /// Its exit status, unless a signal has killed it.
        status: Option<i32>,
        /// The name of the signal that has killed it.
        signal: Option<String>,
    },
    /// The thread has got a CPU, or has left one.
    #[non_exhaustive]
    Switch {
        /// The CPU's number.
        cpu: u16,
        /// Why it has left, such as `blocked` or `preempted`. A thread that gets a CPU has none.
        reason: Option<String>,
    },
    /// The thread has become runnable.
    #[non_exhaustive]
    Wake {
        /// The traced thread that has woken it.
        by: Option<u32>,
    },
    /// A signal is delivered to the thread.
    #[non_exhaustive]
    Signal {
        /// The signal's name, such as `SIGSEGV`.
        name: String,
    },
    /// Events are missing here.
    #[non_exhaustive]
    Lost {
        /// How many messages from the kernel were lost. Most calls have two.
        count: u64,
    },
    /// Any other kind, such as a page fault. [`Event::json`] has its `type` and its fields.
    #[serde(other)]
    Other,
}

/// The events of a [`Recording`]. After an error there are no more.
pub struct Events {
    /// It is taken when it has no more to give.
    recording: Option<Recording>,
    model: Model<Jsonl<VecDeque<u8>>>,
    last_error: Option<Error>,
}

impl Events {
    pub(super) fn new(recording: Recording) -> Self {
        let lines = Jsonl::new(VecDeque::new(), CallStyle::default(), true).without_header();
        let model = Model::new(ModelOptions { events: true, ..ModelOptions::default() }, lines);
        Self { recording: Some(recording), model, last_error: None }
    }

    fn next_event(&mut self) -> Result<Option<Event>, Error> {
        let mut json = String::new();
        while self.model.view.output().read_line(&mut json)? == 0 {
            let Some(mut recording) = self.recording.take() else {
                return self.last_error.take().map_or(Ok(None), Err);
            };
            match recording.pump(&mut self.model) {
                Ok(Flow::More) => self.recording = Some(recording),
                Ok(Flow::Ended(Ending::Exited | Ending::Stopped)) => {}
                Ok(Flow::Ended(Ending::Cut)) => self.last_error = Some(Error::Incomplete),
                Err(error) => self.last_error = Some(error),
            }
        }
        json.pop();
        let event = serde_json::from_str(&json).map_err(io::Error::from)?;
        Ok(Some(Event { json, ..event }))
    }
}

impl Iterator for Events {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_event().transpose()
    }
}

impl std::fmt::Debug for Events {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
