//! Parks many threads and measures what they cost.
//!
//! Look at the address space by role: 2 MiB of stack a thread and 64 MiB an arena, of which almost nothing is
//! resident. There are at most eight arenas a core, and no extra one under `MALLOC_ARENA_MAX=1`.

use std::thread::Builder;

use targets::{KIB, args::Args, crowd, os::Memory};

fn main() {
    let mut args = Args::new("cost [THREADS]");
    let count = args.number("THREADS", 1000, 1..=100_000);
    args.finish();

    let before = Memory::now();
    let peak = crowd::measure(count, |index| Builder::new().name(format!("parked-{index}")));

    println!("{count} parked threads");
    let row = |what: &str, before: usize, peak: usize| {
        println!(
            "{what:<18} {peak:>10}, {:>8.1} a thread",
            peak.saturating_sub(before) as f64 / count as f64
        );
    };
    row("address space, KiB", before.vm_size / KIB, peak.vm_size / KIB);
    row("resident, KiB", before.vm_rss / KIB, peak.vm_rss / KIB);
    row("mappings", before.mappings, peak.mappings);
}
