//! Parks the same number of threads at each of several stack sizes.
//!
//! Look for address space that follows the size asked for, and resident memory that does not.

use std::thread::Builder;

use targets::{KIB, args::Args, crowd};

/// Ascending, so that no stack in glibc's cache is large enough for a later round.
const SIZES_KIB: [usize; 5] = [16, 64, 256, 2048, 8192];

fn main() {
    let mut args = Args::new("stacksize [THREADS] [STACK_KIB]");
    let count = args.number("THREADS", 1000, 1..=100_000);
    let sizes =
        args.optional_number("STACK_KIB", 16..=1 << 20).map_or(SIZES_KIB.to_vec(), |kib| vec![kib]);
    args.finish();

    for kib in sizes {
        let peak = crowd::measure(count, |_| {
            Builder::new().name(format!("stack-{kib}k")).stack_size(kib * KIB)
        });
        let (size, resident) = (peak.vm_size / KIB, peak.vm_rss / KIB);
        println!(
            "{count} stacks of {kib:>4} KiB: {size:>8} KiB of address space, {resident:>6} KiB resident"
        );
    }
}
