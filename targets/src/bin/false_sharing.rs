//! Threads increment a counter each: first with all counters on one cache line, then with a line for each.
//!
//! Look for no lock and no syscall. The `shared` threads are slower only by their time on the CPU, so the kernel is
//! not the cause. The effect needs two idle CPUs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use targets::measure::time_loops;
use targets::{args::Args, threads, truth};

const COUNTERS_PER_LINE: usize = 8;

/// 128 bytes apart, since some CPUs fetch lines in pairs.
#[repr(align(128))]
struct Line([AtomicU64; COUNTERS_PER_LINE]);

static LINES: [Line; COUNTERS_PER_LINE] =
    [const { Line([const { AtomicU64::new(0) }; COUNTERS_PER_LINE]) }; COUNTERS_PER_LINE];

fn main() {
    let mut args = Args::new("false_sharing [THREADS] [INCREMENTS] [shared|padded]");
    let layouts = args.one_or_all(&["shared", "padded"]);
    let count = args.number("THREADS", 2, 1..=COUNTERS_PER_LINE);
    let increments = args.number("INCREMENTS", 20_000_000, 1..=100_000_000_000);
    args.finish();

    let total = time_loops(&layouts, increments, |layout| {
        let spawn = |index: usize| {
            let counter = if layout == "shared" { &LINES[0].0[index] } else { &LINES[index].0[0] };
            threads::spawn(format!("{layout}-{index}"), move || {
                for _ in 0..increments {
                    counter.fetch_add(1, Relaxed);
                }
                truth::sched();
            })
        };
        threads::join_all((0..count).map(spawn).collect());
    });
    println!("{count} threads took {total:.1?} in all");
}
