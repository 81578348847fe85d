//! CPU work that makes no syscall.

use std::hint::black_box;
use std::time::{Duration, Instant};

use crate::measure::timed;

/// One step of a xorshift generator. Zero stays zero.
#[inline]
pub fn xorshift(mut state: u64) -> u64 {
    state ^= state << 13;
    state ^= state >> 7;
    state ^ (state << 17)
}

/// A fixed amount of work, however often the thread is preempted.
#[inline(never)]
pub fn compute(steps: u64) {
    black_box((0..steps).fold(black_box(1), |state, _| xorshift(state)));
}

/// The steps of [`compute`] that take about `cpu_time` on this machine.
pub fn steps_for(cpu_time: Duration) -> u64 {
    const TRIAL: u64 = 100_000;
    // The fastest of several short trials is one that was not preempted.
    let fastest = (0..10).map(|_| timed(|| compute(TRIAL)).1).fold(Duration::MAX, Duration::min);
    (cpu_time.div_duration_f64(fastest) * TRIAL as f64) as u64
}

/// Keeps the CPU busy until `wall_time` has passed.
pub fn spin_for(wall_time: Duration) {
    let start = Instant::now();
    while start.elapsed() < wall_time {
        compute(100);
    }
}

/// Recurses until the stack runs out. Frames are smaller than a page, so none can step over a guard.
#[inline(never)]
pub fn recurse(depth: u64) -> u64 {
    let frame = black_box([depth; 32]);
    if black_box(true) { recurse(depth + 1) + black_box(&frame)[0] } else { depth }
}
