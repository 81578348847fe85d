//! Gives many more threads than CPUs the same CPU work each.
//!
//! Look at where each thread's time goes: it runs no longer than it would alone, and spends the rest preempted,
//! waiting in a run queue. Throughput holds while latency grows with the number of threads.

use std::thread;
use std::time::{Duration, Instant};

use targets::measure::p50_p99;
use targets::{args::Args, os, threads, truth, work};

/// Time allowed for each spawn, so that main need not compete with the threads that it has already started.
const SPAWN_ALLOWANCE: Duration = Duration::from_micros(500);

fn main() {
    let mut args = Args::new("oversub [THREADS] [MILLIS_OF_WORK]");
    let count = args.number("THREADS", 64, 1..=10_000);
    let alone = Duration::from_millis(args.number("MILLIS_OF_WORK", 50, 1..=3_600_000) as u64);
    args.finish();

    let steps = work::steps_for(alone);
    // A common start time and not a barrier, whose lock would show as contention.
    let start = Instant::now() + SPAWN_ALLOWANCE * count as u32;
    let job = move || {
        thread::sleep(start.saturating_duration_since(Instant::now()));
        work::compute(steps);
        let result = (start.elapsed(), os::usage(libc::RUSAGE_THREAD).ru_nivcsw);
        truth::sched();
        result
    };
    let workers = (0..count).map(|index| threads::spawn(format!("busy-{index}"), job)).collect();
    let (latencies, preemptions): (Vec<_>, Vec<_>) = threads::join_all(workers).into_iter().unzip();

    let rate = count as f64 / start.elapsed().as_secs_f64();
    let (p50, p99) = p50_p99(latencies);
    let preemptions = preemptions.iter().sum::<i64>() / count as i64;
    println!("{count} threads with {alone:?} of work each: {rate:.1} jobs a second");
    println!(
        "a job took p50 {p50:.1?}, p99 {p99:.1?}, and was preempted {preemptions} times on average"
    );
}
