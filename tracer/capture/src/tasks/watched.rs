//! The processes that the census and the watch on long polls look at, each from a thread of its own.

use std::fs::File;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_record::{Nanos, Pid, TaskId, Tid};
use tracer_symbols::LiveFrame;

use super::census::{self, Change};
use super::long_polls;
use crate::Clock;
use crate::pace::Pace;
use crate::privileges::spawn_without_capabilities;
use crate::runtimes::tokio::{Program, RuntimeThread};

/// One tokio of one process, until its next exec.
pub struct Watched {
    /// Unlike a pid, never reused.
    pub serial: u64,
    pub pid: Pid,
    /// Which of the process's tokios it is.
    pub index: usize,
    pub program: Arc<Program>,
    pub bias: u64,
    pub memory: File,
    pub threads: Mutex<FxHashMap<Tid, RuntimeThread>>,
    pub sleepers: Mutex<Sleepers>,
}

/// The threads in `block_on` whose frames the census asks for, and the answers.
#[derive(Default)]
pub struct Sleepers {
    pub wanted: FxHashSet<Tid>,
    pub unwound: FxHashMap<Tid, Vec<LiveFrame>>,
}

impl Watched {
    pub fn sleepers(&self) -> MutexGuard<'_, Sleepers> {
        self.sleepers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a census would find more than the last, even if the process has not run.
    pub fn has_news(&self) -> bool {
        let sleepers = self.sleepers();
        !sleepers.unwound.is_empty() || !sleepers.wanted.is_empty()
    }

    pub fn threads(&self) -> MutexGuard<'_, FxHashMap<Tid, RuntimeThread>> {
        self.threads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What one of the two threads has seen of a process.
pub struct Sighting {
    /// In the backend's time.
    pub ts: Nanos,
    pub process: Arc<Watched>,
    pub what: Seen,
}

impl Sighting {
    pub fn is_census(&self) -> bool {
        matches!(self.what, Seen::Census(_))
    }
}

pub enum Seen {
    Census(Vec<Change>),
    StillPolling { tid: Tid, id: TaskId, length: Nanos },
}

/// What each of the threads has.
pub struct Post {
    pub clock: Clock,
    pub pace: Pace,
    processes: Processes,
    sightings: Sender<Sighting>,
    /// Nothing is sent on it. It is closed when the trace ends.
    ending: Receiver<()>,
}

type Processes = Arc<Mutex<Vec<Arc<Watched>>>>;

impl Post {
    pub fn processes(&self) -> Vec<Arc<Watched>> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn report(&self, process: &Arc<Watched>, what: Seen) {
        // With nobody listening, the next rest ends the thread.
        let _ =
            self.sightings.send(Sighting { ts: self.clock.now(), process: process.clone(), what });
    }

    /// Returns false, and early, if the trace has ended.
    pub fn rest(&self, time: Duration) -> bool {
        self.ending.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
    }
}

pub struct Watchers {
    processes: Processes,
    pub sightings: Receiver<Sighting>,
    threads: Vec<(Sender<()>, JoinHandle<()>)>,
}

impl Watchers {
    pub fn start(clock: Clock, pace: Pace) -> Result<Self> {
        let (sender, sightings) = channel();
        let mut watchers = Self { processes: Processes::default(), sightings, threads: Vec::new() };
        for (name, work) in [("census", census::run as fn(&Post)), ("long-polls", long_polls::run)]
        {
            let (end, ending) = channel();
            let (processes, sightings) = (watchers.processes.clone(), sender.clone());
            let post = Post { clock, pace, processes, sightings, ending };
            watchers.threads.push((end, spawn_without_capabilities(name, move || work(&post))?));
        }
        Ok(watchers)
    }

    pub fn change(&self, change: impl FnOnce(&mut Vec<Arc<Watched>>)) {
        change(&mut self.processes.lock().unwrap_or_else(PoisonError::into_inner));
    }

    /// Waits for the last census.
    pub fn stop(&mut self) {
        for (end, thread) in self.threads.drain(..) {
            drop(end);
            // A panic there has been printed already, and has cost only what that thread adds.
            let _ = thread.join();
        }
    }
}
