//! A small M:N runtime, and fibers that compute, allocate, meet and sleep on it.
//!
//! A fiber switch makes no syscall, so a trace shows only the runtime's outline. Look for fiber stacks, which have
//! a guard but are never cloned onto; SIGURG from `monitor` every 10 ms; pauses in which one worker runs while the
//! others are parked; and workers that wait on a mutex or a condition variable.
//! With `--overflow`, fiber 0 runs into its guard and SIGSEGV ends the process without a message.

mod fiber;
mod heap;
mod monitor;
mod queues;
mod runtime;
mod stack;
mod sync;
mod world;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use targets::{KIB, args::Args, truth, work};

use crate::fiber::Context;
use crate::runtime::{MAX_WORKERS, Runtime};
use crate::sync::{Condvar, Mutex};

/// A round is 15 ms of work, more than the monitor lets a fiber have at once.
const STEP: Duration = Duration::from_micros(100);
const STEPS_PER_ROUND: usize = 150;
const OBJECT_SIZE: usize = 4 * KIB;
const REST: Duration = Duration::from_millis(20);

/// Waits until `expected` arrivals have been counted, over all fibers and rounds.
fn meet(context: &Context, expected: usize) {
    static ARRIVALS: Mutex<usize> = Mutex::new(0);
    static ALL_HERE: Condvar = Condvar::new();

    let mut arrivals = ARRIVALS.lock(context);
    // Sleeping with the lock held makes other fibers queue for it.
    context.sleep(Duration::from_millis(1));
    *arrivals += 1;
    if *arrivals == expected {
        ALL_HERE.notify_all(context);
    }
    while *arrivals < expected {
        arrivals = ALL_HERE.wait(arrivals);
    }
}

fn main() {
    let mut args = Args::new("green_threads [WORKERS] [FIBERS] [ROUNDS] [--overflow]");
    let overflow = args.word(&["--overflow"]).is_some();
    let workers = args.number("WORKERS", 4, 1..=MAX_WORKERS);
    let fibers = args.number("FIBERS", 12, 1..=10_000);
    let rounds = args.number("ROUNDS", 8, 1..=1_000_000);
    args.finish();

    let step = work::steps_for(STEP);
    let runtime = Runtime::new(workers);
    for id in 0..fibers {
        runtime.spawn(id, move |context| {
            for round in 1..=rounds {
                for _ in 0..STEPS_PER_ROUND {
                    work::compute(step);
                    context.allocate(OBJECT_SIZE);
                    context.safepoint();
                }
                meet(context, round * fibers);
                if overflow && id == 0 {
                    truth!("fiber_overflow", { "fiber": id });
                    work::recurse(0);
                }
                context.sleep(REST);
            }
        });
    }
    let signals = runtime.run();
    truth!("handled", { "signal": "SIGURG", "count": monitor::signals_handled() });

    let (steals, pauses) = (runtime.queues.steals.load(Relaxed), runtime.world.pauses());
    println!("{fibers} fibers ran {rounds} rounds on {workers} workers");
    println!("{signals} preemption signals, {steals} steals, {pauses} stop-the-world pauses");
}
