//! Allocates many small objects and frees them all, round after round: from a bump arena, then from malloc.
//!
//! Look for one mapping that is faulted in the first round and needs no syscall after a reset. Malloc gives its
//! memory back and faults it in again every round: with `brk` on the main thread, and with `mprotect` and `madvise`
//! in the arena of thread `global`.

use std::hint::black_box;

use targets::mapping::{Mapping, READ_WRITE};
use targets::measure::{nanos_each, timed};
use targets::{args::Args, os, threads, truth};

const OBJECT_SIZE: usize = 256;

struct Bump {
    memory: Mapping,
    used: usize,
}

impl Bump {
    fn allocate(&mut self, size: usize) -> &mut [u8] {
        let start = self.used;
        self.used += size;
        &mut self.memory.bytes()[start..self.used]
    }

    fn reset(&mut self) {
        self.used = 0;
    }
}

#[derive(Clone, Copy)]
struct Load {
    rounds: usize,
    objects: usize,
}

impl Load {
    fn measure(self, name: &str, mut round: impl FnMut()) {
        let minor_faults = || os::usage(libc::RUSAGE_THREAD).ru_minflt;
        let before = minor_faults();
        let ((), elapsed) = timed(|| (0..self.rounds).for_each(|_| round()));
        let (count, faults) = (self.rounds * self.objects, minor_faults() - before);
        truth!("allocations", { "name": name, "tid": os::tid(), "count": count, "minor_faults": faults });
        println!(
            "{name:<12} {:>6.1} ns an object, {faults} page faults",
            nanos_each(elapsed, count)
        );
    }

    fn on_bump_arena(self) {
        let mut arena =
            Bump { memory: Mapping::anonymous(self.objects * OBJECT_SIZE, READ_WRITE), used: 0 };
        let range = arena.memory.range();
        truth!("mapping", { "start": range.start, "end": range.end.next_multiple_of(os::page_size()) });
        self.measure("bump", || {
            for _ in 0..self.objects {
                black_box(arena.allocate(OBJECT_SIZE)).fill(1);
            }
            arena.reset();
        });
    }

    fn on_malloc(self, name: &str) {
        let mut live = Vec::with_capacity(self.objects);
        self.measure(name, || {
            live.extend((0..self.objects).map(|_| black_box(Box::new([1u8; OBJECT_SIZE]))));
            live.clear();
        });
    }
}

fn main() {
    let mut args = Args::new("bump_arena [ROUNDS] [OBJECTS] [bump|global]");
    let modes = args.one_or_all(&["bump", "global"]);
    let rounds = args.number("ROUNDS", 20, 1..=1_000_000);
    let load = Load { rounds, objects: args.number("OBJECTS", 20_000, 1..=10_000_000) };
    args.finish();

    if modes.contains(&"bump") {
        load.on_bump_arena();
    }
    if modes.contains(&"global") {
        load.on_malloc("global-brk");
        threads::join(threads::spawn("global", move || load.on_malloc("global-arena")));
    }
}
