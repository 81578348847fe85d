//! Makes one thread wait on each kind of lock in turn. Each thread is named after what it waits on.
//!
//! All these waits are the same syscall, `futex`. Look for each one's role, its call site, and its waker, which is
//! always the main thread.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Condvar, Mutex, Once, RwLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use targets::truth::{self, range_of};
use targets::{args::Args, blocked, threads};

static STATIC_MUTEX: Mutex<()> = Mutex::new(());
static READER_RWLOCK: RwLock<()> = RwLock::new(());
static WRITER_RWLOCK: RwLock<()> = RwLock::new(());
static READY: Mutex<bool> = Mutex::new(false);
static CONDVAR: Condvar = Condvar::new();
static ONCE: Once = Once::new();
static BARRIER: Barrier = Barrier::new(2);
static UNPARKED: AtomicBool = AtomicBool::new(false);
static PL_MUTEX: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
static PL_RWLOCK: parking_lot::RwLock<()> = parking_lot::RwLock::new(());
static PL_READY: parking_lot::Mutex<bool> = parking_lot::Mutex::new(false);
static PL_CONDVAR: parking_lot::Condvar = parking_lot::Condvar::new();

// Each function does something after its wait, so that no tail call takes it off the stack.

#[inline(never)]
fn wait_for_static_mutex() {
    truth::lock("STATIC_MUTEX", "mutex", Some(range_of(&STATIC_MUTEX)));
    drop(STATIC_MUTEX.lock());
}

#[inline(never)]
fn wait_for_heap_mutex(mutex: &Mutex<()>) {
    truth::lock("heap mutex", "mutex", Some(range_of(mutex)));
    drop(mutex.lock());
}

#[inline(never)]
fn wait_to_read() {
    truth::lock("READER_RWLOCK", "rwlock", Some(range_of(&READER_RWLOCK)));
    drop(READER_RWLOCK.read());
}

#[inline(never)]
fn wait_to_write() {
    truth::lock("WRITER_RWLOCK", "rwlock", Some(range_of(&WRITER_RWLOCK)));
    drop(WRITER_RWLOCK.write());
}

#[inline(never)]
fn wait_on_condvar() {
    let mut ready = READY.lock().expect("no holder panics");
    while !*ready {
        truth::lock("CONDVAR", "condvar", Some(range_of(&CONDVAR)));
        ready = CONDVAR.wait(ready).expect("no holder panics");
    }
}

#[inline(never)]
fn wait_for_once() {
    truth::lock("ONCE", "once", Some(range_of(&ONCE)));
    ONCE.call_once(|| unreachable!("main is running it"));
    black_box(());
}

#[inline(never)]
fn wait_at_barrier() {
    truth::lock("BARRIER", "barrier", Some(range_of(&BARRIER)));
    black_box(BARRIER.wait());
}

#[inline(never)]
fn wait_in_park() {
    while !UNPARKED.load(SeqCst) {
        truth::lock("park", "park", None);
        thread::park();
    }
}

#[inline(never)]
fn wait_for_message(receiver: &mpsc::Receiver<u8>) {
    truth::lock("channel", "channel", None);
    assert_eq!(receiver.recv(), Ok(1));
}

// parking_lot sleeps on a word in the waiter's thread-local storage, never on the lock itself.

#[inline(never)]
fn wait_for_pl_mutex() {
    truth::lock("PL_MUTEX", "mutex", None);
    drop(PL_MUTEX.lock());
}

#[inline(never)]
fn wait_for_pl_rwlock() {
    truth::lock("PL_RWLOCK", "rwlock", None);
    drop(PL_RWLOCK.read());
}

#[inline(never)]
fn wait_on_pl_condvar() {
    let mut ready = PL_READY.lock();
    while !*ready {
        truth::lock("PL_CONDVAR", "condvar", None);
        PL_CONDVAR.wait(&mut ready);
    }
}

/// The main thread's side of every wait.
struct Holder {
    hold_ms: usize,
}

impl Holder {
    /// Starts a thread that runs `wait`, and returns when it has been asleep for the holding time.
    fn block(&self, name: &'static str, wait: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
        let waiter = blocked::spawn(name, move || {
            let start = Instant::now();
            wait();
            println!("{name:<13} waited {:.1?}", start.elapsed());
        });
        let waiter = waiter.until_blocked();
        threads::sleep_ms(self.hold_ms);
        waiter
    }

    fn contend(
        &self,
        name: &'static str,
        wait: impl FnOnce() + Send + 'static,
        release: impl FnOnce(),
    ) {
        let waiter = self.block(name, wait);
        release();
        threads::join(waiter);
    }

    fn hold<Guard>(&self, name: &'static str, guard: Guard, wait: impl FnOnce() + Send + 'static) {
        self.contend(name, wait, || drop(guard));
    }
}

fn main() {
    let mut args = Args::new("locks [HOLD_MILLIS]");
    let holder = Holder { hold_ms: args.number("HOLD_MILLIS", 30, 0..=3_600_000) };
    args.finish();

    holder.hold("mutex-static", STATIC_MUTEX.lock(), wait_for_static_mutex);

    let heap_mutex = Arc::new(Mutex::new(()));
    let shared = Arc::clone(&heap_mutex);
    holder.hold("mutex-heap", heap_mutex.lock(), move || wait_for_heap_mutex(&shared));

    holder.hold("rwlock-read", READER_RWLOCK.write(), wait_to_read);
    holder.hold("rwlock-write", WRITER_RWLOCK.read(), wait_to_write);

    holder.contend("condvar", wait_on_condvar, || {
        *READY.lock().expect("no holder panics") = true;
        CONDVAR.notify_one();
    });

    let mut waiter = None;
    ONCE.call_once(|| waiter = Some(holder.block("once", wait_for_once)));
    waiter.into_iter().for_each(threads::join);

    holder.contend("barrier", wait_at_barrier, || _ = BARRIER.wait());

    let waiter = holder.block("park", wait_in_park);
    UNPARKED.store(true, SeqCst);
    waiter.thread().unpark();
    threads::join(waiter);

    let (sender, receiver) = mpsc::channel();
    holder.contend(
        "channel",
        move || wait_for_message(&receiver),
        || sender.send(1).expect("the receiver waits"),
    );

    holder.hold("pl-mutex", PL_MUTEX.lock(), wait_for_pl_mutex);
    holder.hold("pl-rwlock", PL_RWLOCK.write(), wait_for_pl_rwlock);
    holder.contend("pl-condvar", wait_on_pl_condvar, || {
        *PL_READY.lock() = true;
        PL_CONDVAR.notify_one();
    });
}
