//! Timing and percentiles for the targets' own summaries.

use std::time::{Duration, Instant};

pub fn timed<T>(body: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    let result = body();
    (result, start.elapsed())
}

pub fn nanos_each(elapsed: Duration, count: usize) -> f64 {
    elapsed.as_nanos() as f64 / count as f64
}

/// Times `run` once for each mode, where it does `count` operations. Returns the total time.
pub fn time_loops(modes: &[&str], count: usize, mut run: impl FnMut(&str)) -> Duration {
    let time = |&mode: &&str| {
        let ((), elapsed) = timed(|| run(mode));
        crate::truth!("loop", { "name": mode, "count": count, "elapsed_ns": elapsed.as_nanos() });
        if modes.len() > 1 {
            println!("{mode:<13} {count} times, {:.1} ns each", nanos_each(elapsed, count));
        }
        elapsed
    };
    modes.iter().map(time).sum()
}

/// Prints the last line of a target that serves as a benchmark.
pub fn print_nanos_per_op(elapsed: Duration, count: usize) {
    println!("{:.1} ns/op", nanos_each(elapsed, count));
}

/// The median and the 99th percentile, by nearest rank.
///
/// # Panics
/// If there are no samples.
pub fn p50_p99(mut samples: Vec<Duration>) -> (Duration, Duration) {
    samples.sort_unstable();
    let percentile = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1];
    (percentile(50), percentile(99))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_nearest_ranks() {
        let secs = Duration::from_secs;
        assert_eq!(p50_p99(vec![secs(7)]), (secs(7), secs(7)));
        assert_eq!(p50_p99((1..=200).rev().map(secs).collect()), (secs(100), secs(198)));
    }
}
