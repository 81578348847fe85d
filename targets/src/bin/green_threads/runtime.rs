//! The workers: OS threads that run fibers until none is left.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize, Ordering::SeqCst};

use targets::{os, threads, truth};

use crate::fiber::{Context, Fiber, Suspension};
use crate::heap::Heap;
use crate::monitor;
use crate::queues::Queues;
use crate::world::World;

pub const MAX_WORKERS: usize = 256;

#[derive(Default)]
pub struct Worker {
    pub index: usize,
    tid: AtomicI32,
    /// When the running fiber was resumed, or 0 between fibers.
    resumed_ns: AtomicU64,
    preempt: AtomicBool,
}

impl Worker {
    pub fn tid(&self) -> i32 {
        self.tid.load(SeqCst)
    }

    /// How long the current fiber has run without yielding.
    pub fn running_for_ns(&self) -> Option<u64> {
        let resumed = self.resumed_ns.load(SeqCst);
        (resumed != 0).then(|| os::monotonic_ns() - resumed)
    }

    pub fn request_preemption(&self) {
        self.preempt.store(true, SeqCst);
    }

    pub fn take_preemption(&self) -> bool {
        self.preempt.swap(false, SeqCst)
    }
}

pub struct Runtime {
    pub workers: Vec<Worker>,
    pub queues: Queues,
    pub world: World,
    pub heap: Heap,
    live_fibers: AtomicUsize,
}

impl Runtime {
    pub fn new(workers: usize) -> &'static Self {
        Box::leak(Box::new(Self {
            workers: (0..workers).map(|index| Worker { index, ..Worker::default() }).collect(),
            queues: Queues::new(workers),
            world: World::default(),
            heap: Heap::default(),
            live_fibers: AtomicUsize::new(0),
        }))
    }

    /// Every fiber starts in the first worker's queue; stealing spreads them.
    pub fn spawn(&'static self, id: usize, body: impl FnOnce(&Context) + Send + 'static) {
        self.live_fibers.fetch_add(1, SeqCst);
        self.queues.push(0, Fiber::new(self, id, body));
    }

    pub fn is_done(&self) -> bool {
        self.live_fibers.load(SeqCst) == 0
    }

    /// Runs all fibers to their end. Returns how many preemption signals were sent.
    pub fn run(&'static self) -> usize {
        let monitor = monitor::start(self);
        let start = |worker: &'static Worker| {
            threads::spawn(format!("worker-{}", worker.index), move || self.work(worker))
        };
        threads::join_all(self.workers.iter().map(start).collect());
        threads::join(monitor)
    }

    fn work(&self, worker: &'static Worker) {
        worker.tid.store(os::tid(), SeqCst);
        monitor::accept_preemption(worker);
        truth::thread();
        loop {
            let seen = self.queues.generation();
            self.world.park_if_stopping();
            match self.queues.pop(worker.index) {
                Some(fiber) => self.run_slice(worker, fiber),
                None if self.is_done() => return,
                None => self.queues.wait(seen),
            }
        }
    }

    fn run_slice(&self, worker: &'static Worker, mut fiber: Fiber) {
        // A signal that came too late for the last fiber is not meant for this one.
        worker.take_preemption();
        worker.resumed_ns.store(os::monotonic_ns(), SeqCst);
        let suspension = fiber.resume(worker);
        worker.resumed_ns.store(0, SeqCst);

        // A fiber is queued only here, once it is off its stack and another worker may safely take it.
        match suspension {
            Some(Suspension::Preempted) => self.queues.push(worker.index, fiber),
            Some(Suspension::SleepUntil(time)) => self.queues.push_sleeping(time, fiber),
            Some(Suspension::Wait(queue, seen)) => {
                if let Some(fiber) = queue.enqueue(fiber, seen) {
                    self.queues.push(worker.index, fiber);
                }
            }
            Some(Suspension::HeapFull) => {
                self.collect();
                self.queues.push(worker.index, fiber);
            }
            None => {
                if self.live_fibers.fetch_sub(1, SeqCst) == 1 {
                    self.queues.wake_all_workers();
                }
            }
        }
    }

    fn collect(&self) {
        // If another worker was first, this one parks for its pause on the next turn of the loop.
        if self.world.request_stop() {
            self.queues.wake_all_workers();
            self.world.pause(self.workers.len() - 1, || self.heap.collect());
        }
    }
}
