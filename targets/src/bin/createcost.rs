//! Creates many threads that do nothing, then joins them all.
//!
//! Look at the spawn rate, and at the time from each clone3 to the thread's first run. A stack is not free until
//! its thread is joined, so every spawn maps a new one.

use std::thread::Builder;
use std::time::Instant;

use targets::measure::{p50_p99, timed};
use targets::{args::Args, threads, truth};

fn main() {
    let mut args = Args::new("createcost [THREADS]");
    let count = args.number("THREADS", 10_000, 1..=100_000);
    args.finish();

    let spawn = |_| {
        let asked = Instant::now();
        timed(|| threads::spawn_with(Builder::new(), move || asked.elapsed()))
    };
    let ((handles, spawns), elapsed) = timed(|| (0..count).map(spawn).unzip());
    let (start_p50, start_p99) = p50_p99(threads::join_all(handles));
    let (spawn_p50, spawn_p99) = p50_p99(spawns);
    let rate = count as f64 / elapsed.as_secs_f64();

    truth!("spawns", {
        "count": count, "per_second": rate,
        "p50_ns": spawn_p50.as_nanos(), "p99_ns": spawn_p99.as_nanos(),
        "start_p50_ns": start_p50.as_nanos(), "start_p99_ns": start_p99.as_nanos(),
    });
    println!("{count} threads, {rate:.0} a second");
    println!("until spawn returns:    p50 {spawn_p50:.1?}, p99 {spawn_p99:.1?}");
    println!("until the closure runs: p50 {start_p50:.1?}, p99 {start_p99:.1?}");
}
