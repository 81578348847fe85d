//! A mutex and a condition variable that block the fiber and free its worker, and the OS lock beneath them.

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::fiber::{Context, Fiber, Suspension};

/// A lock that blocks the whole worker. It is never held across a suspension.
#[derive(Default)]
pub struct OsMutex<T>(std::sync::Mutex<T>);

impl<T> OsMutex<T> {
    pub fn lock(&self) -> std::sync::MutexGuard<'_, T> {
        self.0.lock().expect("no holder panics")
    }
}

struct Waiters {
    /// Counts the wake-ups, so that one that comes while a fiber is still suspending is not lost.
    generation: u64,
    fibers: VecDeque<Fiber>,
}

/// To fibers what a futex is to threads.
pub struct WaitQueue(OsMutex<Waiters>);

impl WaitQueue {
    const fn new() -> Self {
        Self(OsMutex(std::sync::Mutex::new(Waiters { generation: 0, fibers: VecDeque::new() })))
    }

    fn generation(&self) -> u64 {
        self.0.lock().generation
    }

    /// Keeps the fiber, or gives it back if there has been a wake-up since generation `seen`.
    pub fn enqueue(&self, fiber: Fiber, seen: u64) -> Option<Fiber> {
        let mut waiters = self.0.lock();
        if waiters.generation != seen {
            return Some(fiber);
        }
        waiters.fibers.push_back(fiber);
        None
    }

    fn wake(&self, context: &Context, at_most: usize) {
        let mut waiters = self.0.lock();
        waiters.generation += 1;
        let count = at_most.min(waiters.fibers.len());
        waiters.fibers.drain(..count).for_each(|fiber| context.wake(fiber));
    }
}

pub struct Mutex<T> {
    locked: AtomicBool,
    waiters: WaitQueue,
    value: UnsafeCell<T>,
}

// SAFETY: only the one guard that set `locked` reaches the value.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self {
            locked: AtomicBool::new(false),
            waiters: WaitQueue::new(),
            value: UnsafeCell::new(value),
        }
    }

    pub fn lock<'a>(&'static self, context: &'a Context<'a>) -> Guard<'a, T> {
        loop {
            let seen = self.waiters.generation();
            if !self.locked.swap(true, SeqCst) {
                return Guard { mutex: self, context };
            }
            context.suspend(Suspension::Wait(&self.waiters, seen));
        }
    }
}

pub struct Guard<'a, T: 'static> {
    mutex: &'static Mutex<T>,
    context: &'a Context<'a>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock, and is borrowed exclusively.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.mutex.locked.store(false, SeqCst);
        self.mutex.waiters.wake(self.context, 1);
    }
}

pub struct Condvar(WaitQueue);

impl Condvar {
    pub const fn new() -> Self {
        Self(WaitQueue::new())
    }

    pub fn wait<'a, T>(&'static self, guard: Guard<'a, T>) -> Guard<'a, T> {
        let (mutex, context, seen) = (guard.mutex, guard.context, self.0.generation());
        drop(guard);
        context.suspend(Suspension::Wait(&self.0, seen));
        mutex.lock(context)
    }

    pub fn notify_all(&self, context: &Context) {
        self.0.wake(context, usize::MAX);
    }
}
