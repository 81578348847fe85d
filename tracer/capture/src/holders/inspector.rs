//! The thread that runs the program's cleanup code. It has no capabilities, and reads only the memory
//! whose file it is handed.

use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_emulator::{Executable, Loaded};
use tracer_record::{Nanos, Release, TaskHold, Tid};
use tracer_symbols::LiveFrame;
use tracer_syscall::futex::Wait;

use super::{cleanups, lookahead, tasks};
use crate::Clock;
use crate::privileges::spawn_without_capabilities;
use crate::tasks::Watched;

/// Some blocked threads of one process.
pub struct Job {
    pub memory: File,
    pub threads: Vec<Question>,
    /// The locks that any of the process's threads wait for.
    pub awaited: Vec<u64>,
    /// What it takes to read the process's async tasks, if it has any.
    pub tasks: Vec<Arc<Watched>>,
}

pub struct Question {
    pub tid: Tid,
    /// Tells its present call from any other.
    pub serial: u64,
    pub frames: Vec<LiveFrame>,
    /// The binaries whose cleanup code is to be run, each with what is added to its addresses. They
    /// are in the order of those, so an executable comes before its libraries.
    pub code: Vec<(Arc<Executable>, u64)>,
    pub wait: Option<Wait>,
    /// The address at which the thread waits, if that may be for a lock.
    pub lock: Option<u64>,
}

pub struct Answer {
    pub question: Question,
    /// What the thread would release, each with the index of its frame.
    pub releases: Vec<(Release, usize)>,
    pub task_holds: Vec<TaskHold>,
}

/// The answers to one job. They are true of each thread that was still in the same call at `ts`, in the
/// backend's time.
pub struct Answers {
    pub ts: Nanos,
    pub answers: Vec<Answer>,
}

pub struct Inspector {
    pub jobs: Sender<Job>,
    pub answers: Receiver<Answers>,
}

impl Inspector {
    /// The thread ends when this is dropped.
    pub fn start(clock: Clock) -> Result<Self> {
        let ((jobs, inbox), (outbox, answers)) = (channel(), channel());
        spawn_without_capabilities("inspector", move || {
            for job in inbox {
                let answers = answer(job);
                if outbox.send(Answers { ts: clock.now(), answers }).is_err() {
                    break;
                }
            }
        })?;
        Ok(Self { jobs, answers })
    }
}

fn answer(Job { memory, threads, awaited, tasks }: Job) -> Vec<Answer> {
    let waiters = threads.iter().filter_map(|thread| Some((thread.tid, thread.lock?))).collect();
    let mut task_holds: FxHashMap<_, _> =
        tasks.iter().flat_map(|it| tasks::holds(it, &waiters)).collect();
    let mut binaries = LoadedBinaries::default();
    let by_cleanups = |question: Question| {
        let word = question.wait.map(|wait| wait.addr);
        let code = binaries.of(&question, &memory);
        let releases = code.map(|code| cleanups::releases(code, &memory, &question.frames, word));
        let task_holds = task_holds.remove(&question.tid).unwrap_or_default();
        Answer { question, releases: releases.unwrap_or_default(), task_holds }
    };
    let mut answers: Vec<_> = threads.into_iter().map(by_cleanups).collect();

    // Any number of readers may hold a lock, so one of them does not account for it.
    let releases =
        answers.iter().flat_map(|answer| &answer.releases).filter(|(it, _)| !it.kind.is_shared());
    let held: FxHashSet<_> = releases.map(|(release, _)| release.addr).collect();
    let is_accounted_for =
        |addr: &u64| (0..=tasks::LOCK_BYTES).any(|by| held.contains(&addr.wrapping_sub(by)));
    if awaited.iter().all(is_accounted_for) {
        return answers;
    }
    for Answer { question, releases, .. } in &mut answers {
        let Some(code) = binaries.of(question, &memory) else { continue };
        for ahead in
            lookahead::releases_ahead(code, &memory, &question.frames, question.wait.as_ref())
        {
            if releases.iter().all(|(known, _)| *known != ahead.0) {
                releases.push(ahead);
            }
        }
    }
    answers
}

/// By the biases of the binaries that are in each.
#[derive(Default)]
struct LoadedBinaries(FxHashMap<Vec<u64>, Loaded>);

impl LoadedBinaries {
    fn of(&mut self, question: &Question, memory: &File) -> Option<&mut Loaded> {
        let ((executable, bias), libraries) = question.code.split_first()?;
        let load = || {
            let mut code = Loaded::new(executable.clone(), *bias, memory);
            for (library, bias) in libraries {
                code.link(library.clone(), *bias, memory);
            }
            code
        };
        let biases = question.code.iter().map(|&(_, bias)| bias).collect();
        Some(self.0.entry(biases).or_insert_with(load))
    }
}
