//! Times loops of the cheapest calls.
//!
//! Look for exact counts of `getpid` and `getppid`, and for no `clock_gettime` at all: the vDSO answers it without
//! entering the kernel. The `mmap` loop maps, protects and unmaps four pages.

use std::hint::black_box;
use std::os::unix::process::parent_id;
use std::process;

use targets::mapping::{Mapping, READ_WRITE};
use targets::measure::{print_nanos_per_op, time_loops};
use targets::{args::Args, os};

const LOOPS: [&str; 4] = ["getpid", "getppid", "clock_gettime", "mmap"];

/// With a `gap`, the calls come no faster than one in that many nanoseconds.
fn repeat<T>(count: usize, gap: u64, call: impl Fn() -> T) {
    let start = os::monotonic_ns();
    for index in 0..count as u64 {
        while gap > 0 && os::monotonic_ns() < start + index * gap {}
        black_box(call());
    }
}

fn main() {
    let mut args =
        Args::new("syscall_overhead [COUNT] [GAP_NS] [getpid|getppid|clock_gettime|mmap]");
    let modes = args.word(&LOOPS).map_or(LOOPS[..3].to_vec(), |mode| vec![mode]);
    let count = args.number("COUNT", 100_000, 1..=1_000_000_000);
    let gap = args.number("GAP_NS", 0, 0..=1_000_000_000) as u64;
    args.finish();

    let len = 4 * os::page_size();
    let total = time_loops(&modes, count, |mode| match mode {
        "getpid" => repeat(count, gap, process::id),
        "getppid" => repeat(count, gap, parent_id),
        "clock_gettime" => repeat(count, gap, os::monotonic_ns),
        _ => repeat(count, gap, || Mapping::anonymous(len, libc::PROT_NONE).protect(READ_WRITE)),
    });
    print_nanos_per_op(total, count * modes.len());
}
