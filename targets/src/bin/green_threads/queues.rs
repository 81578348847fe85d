//! Where fibers wait for a worker or for a time, and where workers wait for fibers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Condvar;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use crate::fiber::Fiber;
use crate::sync::OsMutex;

#[derive(Default)]
struct Idle {
    /// Changes whenever there may be something new to do.
    generation: u64,
    workers: usize,
}

#[derive(Default)]
pub struct Queues {
    runnable: Vec<OsMutex<VecDeque<Fiber>>>,
    sleeping: OsMutex<BTreeMap<(Instant, usize), Fiber>>,
    idle: OsMutex<Idle>,
    news: Condvar,
    pub steals: AtomicUsize,
}

impl Queues {
    pub fn new(workers: usize) -> Self {
        Self { runnable: (0..workers).map(|_| OsMutex::default()).collect(), ..Self::default() }
    }

    pub fn push(&self, worker: usize, fiber: Fiber) {
        self.runnable[worker].lock().push_back(fiber);
        if self.announce() {
            self.news.notify_one();
        }
    }

    pub fn push_sleeping(&self, until: Instant, fiber: Fiber) {
        self.sleeping.lock().insert((until, fiber.id), fiber);
    }

    /// A fiber whose sleep is over, else the worker's own oldest, else another worker's newest.
    pub fn pop(&self, worker: usize) -> Option<Fiber> {
        self.pop_due()
            .or_else(|| self.runnable[worker].lock().pop_front())
            .or_else(|| self.steal(worker))
    }

    fn pop_due(&self) -> Option<Fiber> {
        let mut sleeping = self.sleeping.lock();
        sleeping
            .first_entry()
            .filter(|first| first.key().0 <= Instant::now())
            .map(|first| first.remove())
    }

    fn steal(&self, thief: usize) -> Option<Fiber> {
        let (before, after) = (&self.runnable[..thief], &self.runnable[thief + 1..]);
        let fiber = after.iter().chain(before).find_map(|victim| victim.lock().pop_back())?;
        self.steals.fetch_add(1, Relaxed);
        Some(fiber)
    }

    /// Read this before looking for work, and give it to [`wait`](Self::wait), so that no wake-up is missed.
    pub fn generation(&self) -> u64 {
        self.idle.lock().generation
    }

    /// Blocks the worker until there is news or the first sleep is over.
    pub fn wait(&self, seen: u64) {
        let first_due = self.sleeping.lock().first_key_value().map(|(&(due, _), _)| due);
        let mut idle = self.idle.lock();
        if idle.generation != seen {
            return;
        }
        idle.workers += 1;
        idle = match first_due.map(|due| due.saturating_duration_since(Instant::now())) {
            Some(timeout) => self.news.wait_timeout(idle, timeout).expect("no holder panics").0,
            None => self.news.wait(idle).expect("no holder panics"),
        };
        idle.workers -= 1;
    }

    pub fn wake_all_workers(&self) {
        if self.announce() {
            self.news.notify_all();
        }
    }

    /// Starts a new generation. Returns whether any worker is asleep.
    fn announce(&self) -> bool {
        let mut idle = self.idle.lock();
        idle.generation += 1;
        idle.workers > 0
    }
}
