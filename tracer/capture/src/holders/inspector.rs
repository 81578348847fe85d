//! The thread that runs the program's cleanup code. It has no capabilities, and reads only the memory
//! whose file it is handed.

use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_emulator::{Executable, Loaded};
use tracer_record::{Nanos, Release, TaskHold, Tid};
use tracer_symbols::LiveFrame;

use super::{cleanups, tasks};
use crate::Clock;
use crate::privileges::spawn_without_capabilities;
use crate::tasks::Watched;

/// Some blocked threads of one process.
pub struct Job {
    pub memory: File,
    pub threads: Vec<Question>,
    /// What it takes to read the process's async tasks, if it has any.
    pub tasks: Option<Arc<Watched>>,
}

pub struct Question {
    pub tid: Tid,
    /// Tells its present call from any other.
    pub serial: u64,
    pub frames: Vec<LiveFrame>,
    /// The binaries whose cleanup code is to be run, each with what is added to its addresses. They
    /// are in the order of those, so an executable comes before its libraries.
    pub code: Vec<(Arc<Executable>, u64)>,
    pub word: Option<u64>,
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

fn answer(Job { memory, threads, tasks }: Job) -> Vec<Answer> {
    let waiters = threads.iter().filter_map(|thread| Some((thread.tid, thread.lock?))).collect();
    let mut task_holds = tasks.map(|it| tasks::holds(&it, &waiters)).unwrap_or_default();
    let mut loaded = FxHashMap::default();
    let answer = |question: Question| {
        let releases = question.code.split_first().map(|((executable, bias), libraries)| {
            let load = || {
                let mut code = Loaded::new(executable.clone(), *bias, &memory);
                for (library, bias) in libraries {
                    code.link(library.clone(), *bias, &memory);
                }
                code
            };
            let biases: Vec<_> = question.code.iter().map(|&(_, bias)| bias).collect();
            let code = loaded.entry(biases).or_insert_with(load);
            cleanups::releases(code, &memory, &question.frames, question.word)
        });
        let task_holds = task_holds.remove(&question.tid).unwrap_or_default();
        Answer { question, releases: releases.unwrap_or_default(), task_holds }
    };
    threads.into_iter().map(answer).collect()
}
