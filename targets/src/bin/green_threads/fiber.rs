//! A fiber, and what its code can ask of the runtime.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use corosensei::{Coroutine, CoroutineResult, Yielder};
use targets::truth;

use crate::runtime::{Runtime, Worker};
use crate::stack::FiberStack;
use crate::sync::WaitQueue;

/// Why a fiber gave its worker back.
pub enum Suspension {
    Preempted,
    SleepUntil(Instant),
    /// Wait in the queue, unless it has been woken since it had this generation.
    Wait(&'static WaitQueue, u64),
    HeapFull,
}

pub struct Fiber {
    pub id: usize,
    coroutine: Coroutine<&'static Worker, Suspension, (), FiberStack>,
    /// The tids of the workers that have run it.
    ran_on: BTreeSet<i32>,
}

// SAFETY: the body is `Send`, and no fiber in this program keeps a reference to a thread local, or the guard of an
// OS lock, across a suspension.
unsafe impl Send for Fiber {}

impl Fiber {
    pub fn new(
        runtime: &'static Runtime,
        id: usize,
        body: impl FnOnce(&Context) + Send + 'static,
    ) -> Self {
        let stack = FiberStack::new();
        truth!("fiber", {
            "fiber": id,
            "stack_start": stack.usable().start, "stack_end": stack.usable().end,
            "guard_start": stack.guard().start, "guard_end": stack.guard().end,
        });
        let coroutine = Coroutine::with_stack(stack, move |yielder, worker| {
            body(&Context { runtime, yielder, worker: Cell::new(worker) });
        });
        Self { id, coroutine, ran_on: BTreeSet::new() }
    }

    /// Runs the fiber on the calling worker until it suspends, or to its end.
    pub fn resume(&mut self, worker: &'static Worker) -> Option<Suspension> {
        self.ran_on.insert(worker.tid());
        match self.coroutine.resume(worker) {
            CoroutineResult::Yield(suspension) => Some(suspension),
            CoroutineResult::Return(()) => {
                truth!("fiber_end", { "fiber": self.id, "tids": self.ran_on });
                None
            }
        }
    }
}

/// A running fiber's handle on the runtime. It stands in for thread locals, which a fiber that changes threads
/// cannot use.
pub struct Context<'a> {
    runtime: &'static Runtime,
    yielder: &'a Yielder<&'static Worker, Suspension>,
    worker: Cell<&'static Worker>,
}

impl Context<'_> {
    pub fn suspend(&self, why: Suspension) {
        self.worker.set(self.yielder.suspend(why));
    }

    /// Makes another fiber runnable, on this fiber's worker.
    pub fn wake(&self, fiber: Fiber) {
        self.runtime.queues.push(self.worker.get().index, fiber);
    }

    /// Yields if the monitor or a pause has asked for it. A compiler would put one in every loop.
    pub fn safepoint(&self) {
        if self.worker.get().take_preemption() || self.runtime.world.is_stopping() {
            self.suspend(Suspension::Preempted);
        }
    }

    /// Sleeps without holding up the worker.
    pub fn sleep(&self, duration: Duration) {
        self.suspend(Suspension::SleepUntil(Instant::now() + duration));
    }

    pub fn allocate(&self, size: usize) {
        while !self.runtime.heap.try_allocate(size) {
            self.suspend(Suspension::HeapFull);
        }
    }
}
