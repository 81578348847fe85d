//! The thread that takes the censuses, and when it does.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tracer_heap::{Memo, Process, Thread, take_census};
use tracer_procfs as procfs;
use tracer_record::{HeapCensus, HeapSite, Nanos, Pid, Registers, Tid};

use super::breakpoints::{Breakpoint, Hit};
use super::reading::{self, ProcessMemory};
use crate::pace::Pace;
use crate::{Clock, remote, resident};

const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const MIN_PAUSE: Duration = Duration::from_millis(150);
/// The first censuses are all that a short trace has, so they come sooner. So does one after a great change.
const EARLY_CENSUSES: u32 = 8;
const EARLY_PAUSE_PER_COST: u32 = 3;
/// To tell whether a rise lasts, a census of a growing heap is never older than one part in this many of the trace.
const LOOKS_AT_A_RISE: u32 = 8;
/// A heap whose size has stayed the same is looked at this much more seldom.
const LEVEL_FACTOR: u32 = 8;
const WATCH_ROUNDS: u32 = 6;
const WATCH_ROUND: Duration = Duration::from_millis(20);
const EARLY_WATCHES: u32 = 4;
const WATCH_INTERVAL: Duration = Duration::from_secs(5);
const MAX_WATCHED_THREADS: usize = 8;
const MAX_ALLOCATING_FUNCTIONS: usize = 3;

/// One process, until its next exec.
pub struct Watched {
    pub pid: Pid,
    pub memory: File,
    pub known: Mutex<Known>,
}

/// What the stream has shown of a process.
#[derive(Clone, Default)]
pub struct Known {
    pub anonymous_bytes: u64,
    /// When each thread was last seen, and with what registers.
    pub threads: FxHashMap<Tid, (Nanos, Registers)>,
    pub thread_local_bytes: u64,
    pub task_vtables: FxHashMap<u64, String>,
    /// The functions through which its allocator is asked, once that is known.
    pub allocating: Option<Vec<u64>>,
}

impl Watched {
    pub fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Sighting {
    /// In the backend's time.
    pub ts: Nanos,
    pub process: Arc<Watched>,
    pub what: Seen,
}

pub enum Seen {
    Census(Box<HeapCensus>),
    Hit { owner: u64, hit: Hit },
}

pub struct Worker {
    pub clock: Clock,
    /// It holds once the first censuses are done.
    pub pace: Pace,
    /// It is closed when the trace ends.
    pub news: Receiver<Arc<Watched>>,
    pub sightings: Sender<Sighting>,
}

struct Schedule {
    process: Arc<Watched>,
    memo: Memo,
    began: Instant,
    censuses: u32,
    /// When the last one ended, what it cost, and how much memory the process had.
    last: Option<(Instant, Duration, u64)>,
    watches: u32,
    last_watch: Instant,
}

impl Schedule {
    /// By how many hundredths the process's memory has changed since the last census.
    fn change(&self) -> u64 {
        let (now, before) = (self.process.known().anonymous_bytes, self.last.map_or(0, |it| it.2));
        now.abs_diff(before) * 100 / now.max(before).max(1)
    }

    fn is_due(&self, rest_factor: u32, processes: u32) -> bool {
        let Some((ended, cost, _)) = self.last else { return true };
        let is_early = self.censuses < EARLY_CENSUSES || self.change() >= 25;
        let [shortest, longest] =
            [EARLY_PAUSE_PER_COST, rest_factor].map(|it| cost * processes * it);
        let pause = match self.memo.growing {
            _ if is_early => shortest,
            Some(_) => (self.began.elapsed() / LOOKS_AT_A_RISE).max(shortest).min(longest),
            None => longest,
        };
        let pause = pause.max(MIN_PAUSE);
        let is_level = self.change() == 0
            && self.memo.growing.is_none()
            && self.censuses >= EARLY_CENSUSES / 2;
        ended.elapsed() >= if is_level { pause * LEVEL_FACTOR } else { pause }
    }
}

impl Worker {
    pub fn run(self) {
        let mut all: Vec<Schedule> = Vec::new();
        loop {
            match self.news.recv_timeout(LOOK_INTERVAL) {
                Ok(process) => {
                    let (memo, last_watch) = (Memo::default(), Instant::now());
                    all.push(Schedule {
                        process,
                        memo,
                        began: last_watch,
                        censuses: 0,
                        last: None,
                        watches: 0,
                        last_watch,
                    })
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            // The stream has let go of one that has ended.
            all.retain(|it| !it.process.known().threads.is_empty());
            let (count, factor) = (all.len() as u32, self.pace.rest_factor(self.clock.now()));
            let due = all.iter_mut().filter(|it| it.is_due(factor, count));
            if let Some(schedule) = due.min_by_key(|it| it.last.map(|it| it.0)) {
                self.take(schedule, true);
            }
        }
        for schedule in
            all.iter_mut().filter(|it| it.change() >= 3 && !it.process.known().threads.is_empty())
        {
            self.take(schedule, false);
        }
    }

    fn report(&self, process: &Arc<Watched>, ts: Nanos, what: Seen) {
        // With nobody listening, the thread is about to end.
        let _ = self.sightings.send(Sighting { ts, process: process.clone(), what });
    }

    fn take(&self, schedule: &mut Schedule, may_watch: bool) {
        let (began, ts, known) =
            (Instant::now(), self.clock.now(), schedule.process.known().clone());
        let census = census(&schedule.process, &known, &mut schedule.memo);
        schedule.last = Some((Instant::now(), began.elapsed(), known.anonymous_bytes));
        schedule.censuses += 1;
        let Some(census) = census else { return };
        let growing = schedule.memo.growing.and_then(|(id, length)| {
            Some((id, length, census.owners.iter().find(|it| it.id == id)?.usual_block.0))
        });
        self.report(&schedule.process, ts, Seen::Census(census.into()));
        let is_due =
            schedule.watches < EARLY_WATCHES || schedule.last_watch.elapsed() >= WATCH_INTERVAL;
        if let Some((owner, length, block_size)) = growing.filter(|_| may_watch && is_due) {
            (schedule.watches, schedule.last_watch) = (schedule.watches + 1, Instant::now());
            for hit in watch(&known, length, block_size) {
                self.report(&schedule.process, self.clock.now(), Seen::Hit { owner, hit });
            }
        }
    }
}

/// `None` if it was torn, or the process has gone or is going.
fn census(watched: &Watched, known: &Known, memo: &mut Memo) -> Option<HeapCensus> {
    // The leader has no memory once it has exited, but any other thread will do.
    let tids = || std::iter::once(watched.pid).chain(known.threads.keys().copied());
    let (tid, areas) =
        tids().map(|tid| (tid, reading::areas(tid))).find(|(_, areas)| !areas.is_empty())?;
    let resident = resident::ranges(tid, areas.iter().map(|it| it.range.clone()))?;
    let thread = |(&tid, (_, seen)): (&Tid, &(Nanos, Registers))| {
        let sp = remote::sleeping_at(tid).map(|[sp, _]| sp);
        Thread { tid, sp: sp.unwrap_or(seen.sp), is_asleep: sp.is_some() }
    };
    let process = Process {
        memory: &ProcessMemory(&watched.memory),
        areas,
        resident,
        threads: known.threads.iter().map(thread).collect(),
        thread_local_bytes: known.thread_local_bytes,
        task_vtables: known.task_vtables.clone(),
    };
    let census = take_census(&process, memo).ok()?;
    // After an exit or an exec, all that has been read is zero.
    let is_there = process
        .resident
        .first()
        .is_some_and(|it| watched.memory.read_exact_at(&mut [0], it.start).is_ok());
    (is_there && procfs::footprint(tid).is_some()).then_some(census)
}

/// Hits at the `length` of an owner, and on allocations that would give a block of its usual size.
fn watch(known: &Known, length: Option<u64>, block_size: u64) -> Vec<Hit> {
    let mut threads: Vec<_> =
        known.threads.iter().map(|(&tid, &(seen, _))| (std::cmp::Reverse(seen), tid)).collect();
    threads.sort_unstable();
    let allocating = known.allocating.iter().flatten().take(MAX_ALLOCATING_FUNCTIONS);
    let sites: Vec<_> = length
        .map(|it| (HeapSite::Adds, it))
        .into_iter()
        .chain(allocating.map(|&it| (HeapSite::Allocates, it)))
        .collect();
    let each = threads
        .iter()
        .take(MAX_WATCHED_THREADS)
        .flat_map(|&(_, tid)| sites.iter().map(move |&site| (tid, site)));
    let mut breakpoints: Vec<_> =
        each.filter_map(|(tid, (site, addr))| Breakpoint::set(tid, site, addr)).collect();
    let mut hits = Vec::new();
    for _ in (0..WATCH_ROUNDS).filter(|_| !sites.is_empty()) {
        std::thread::sleep(WATCH_ROUND);
        breakpoints.iter_mut().for_each(|it| it.collect(&mut hits));
    }
    let fits = |size: u64| size <= block_size && block_size - size < (block_size / 5).max(16);
    hits.retain(|hit| hit.site != HeapSite::Allocates || fits(hit.first_argument));
    hits
}
