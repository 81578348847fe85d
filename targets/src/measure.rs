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
