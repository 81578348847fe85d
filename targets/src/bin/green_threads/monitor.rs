//! Preemption: a thread that signals each worker whose fiber has not yielded.

use std::cell::Cell;
use std::process;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use targets::{os, threads, truth};

use crate::runtime::{Runtime, Worker};

const PERIOD_NS: u64 = 10_000_000;

static HANDLED: AtomicUsize = AtomicUsize::new(0);

thread_local!(static THIS_WORKER: Cell<Option<&'static Worker>> = const { Cell::new(None) });

/// Makes SIGURG on the calling thread ask `worker`'s fiber to yield at its next safepoint.
pub fn accept_preemption(worker: &'static Worker) {
    THIS_WORKER.set(Some(worker));
}

extern "C" fn on_sigurg(_: libc::c_int) {
    HANDLED.fetch_add(1, Relaxed);
    if let Some(worker) = THIS_WORKER.get() {
        worker.request_preemption();
    }
}

/// How often the handler has run. A signal merges with one that is still pending, so more may have been sent.
pub fn signals_handled() -> usize {
    HANDLED.load(Relaxed)
}

/// The thread's result is the number of signals that it sent.
pub fn start(runtime: &'static Runtime) -> JoinHandle<usize> {
    // SAFETY: the handler reads a thread local that needs no initialisation, and stores to atomics.
    unsafe { os::handle_signal(libc::SIGURG, on_sigurg) };
    threads::spawn("monitor", || watch(runtime))
}

fn watch(runtime: &Runtime) -> usize {
    let pid = process::id() as i32;
    let mut signals = 0;
    while !runtime.is_done() {
        // To the next multiple of the period, so that the ticks do not drift.
        thread::sleep(Duration::from_nanos(PERIOD_NS - os::monotonic_ns() % PERIOD_NS));
        for worker in &runtime.workers {
            // Half a period, since a fiber resumed just after the last tick has run a little less than a whole one.
            if worker.running_for_ns().is_some_and(|running| running > PERIOD_NS / 2) {
                // SAFETY: tgkill takes only numbers, and can reach only threads of this process.
                let sent =
                    unsafe { libc::syscall(libc::SYS_tgkill, pid, worker.tid(), libc::SIGURG) }
                        == 0;
                signals += usize::from(sent);
            }
        }
    }
    truth!("preemption", { "tid": os::tid(), "signal": "SIGURG", "count": signals, "period_ns": PERIOD_NS });
    signals
}
