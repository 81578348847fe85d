//! Sums a table in order, in a scattered order, and by chasing pointers, each on a thread of that name.
//!
//! Look for what is not there: the three threads take the same faults and wait for nothing. The difference is all
//! time on the CPU, lost to cache misses that the kernel does not see.

use std::hint::black_box;

use targets::measure::{nanos_each, timed};
use targets::{MIB, args::Args, os, threads, truth};

/// A linear congruential step, which visits every index once if `len` is a power of two.
fn successor(index: usize, len: usize) -> usize {
    index.wrapping_mul(1_664_525).wrapping_add(1_013_904_223) & (len - 1)
}

fn sum_along(table: &[usize], next: impl Fn(usize) -> usize) -> usize {
    let (mut index, mut sum) = (0, 0);
    for _ in 0..table.len() {
        sum += table[index];
        index = next(index);
    }
    sum
}

fn measure(order: &str, len: usize) {
    // Leaked, or malloc could hand the next thread pages that this one has already faulted in.
    let table: &[usize] =
        black_box(Vec::from_iter((0..len).map(|index| successor(index, len))).leak());
    let (sum, elapsed) = timed(|| match order {
        "in-order" => table.iter().sum(),
        "scattered" => sum_along(table, |index| successor(index, len)),
        // The same order, but the CPU cannot start a read until the one before has finished.
        _ => sum_along(table, |index| table[index]),
    });
    assert_eq!(sum, len * (len - 1) / 2);

    let faults = os::usage(libc::RUSAGE_THREAD).ru_minflt;
    truth!("reads", {
        "name": order, "tid": os::tid(), "count": len, "elapsed_ns": elapsed.as_nanos(), "minor_faults": faults,
    });
    println!("{order:<9} {:>6.1} ns a read, {faults} page faults", nanos_each(elapsed, len));
    truth::sched();
}

fn main() {
    let mut args = Args::new("locality [MIB]  (rounded up to a power of two)");
    let len = args.number("MIB", 32, 1..=1024).next_power_of_two() * MIB / size_of::<usize>();
    args.finish();

    for order in ["in-order", "scattered", "chase"] {
        threads::join(threads::spawn(order, move || measure(order, len)));
    }
}
