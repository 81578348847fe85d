//! The program has freed memory, and its allocator has not given it back.

use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "memory-retained",
    severity: Severity::Fault,
    impact: Impact::Grows,
    one_for_each: Culprits::Process,
    needs: &[Need::LONG_RUN, super::KNOWN_HEAP],
    explains: &[(Link::SameProcess, &[Kind::ArenaGrowth, Kind::PageFaults])],
    describe: || {
        format!(
            "The allocator keeps {} that is free, and {FREE_PER_LIVE} times what is live, for the trace's last third",
            Bytes(MIN_FREE)
        )
    },
    find,
};

const MIN_FREE: u64 = 48 << 20;
const FREE_PER_LIVE: u64 = 2;
const MIN_TIME: Nanos = 500 * MILLISECOND;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let Some(heap) = &case.process.analyses.heap else { return Vec::new() };
    let (Some(allocator), Some(free), Some(live)) =
        (heap.allocator, heap.free_bytes, heap.live_bytes)
    else {
        return Vec::new();
    };
    if heap.lasting_free_bytes < Some(MIN_FREE.max(live.saturating_mul(FREE_PER_LIVE)))
        || heap.watched_ns < MIN_TIME
    {
        return Vec::new();
    }
    let arenas = heap.arenas.iter().filter(|it| it.free_bytes >= free / 50).count() as u64;
    let remedy = match allocator {
        "glibc" if arenas > 2 => {
            "set MALLOC_ARENA_MAX=2, call malloc_trim(0) after large jobs, or use jemalloc or mimalloc"
        }
        "glibc" => {
            "call malloc_trim(0) after large jobs, or use jemalloc or mimalloc; copy what outlives a job, so that it pins nothing"
        }
        "jemalloc" => {
            "turn on background_thread and shorten dirty_decay_ms in MALLOC_CONF; copy what outlives a job, so that it pins nothing"
        }
        _ => {
            "set MIMALLOC_PURGE_DELAY=0, or call mi_collect(true) after large jobs; copy what outlives a job, so that it pins nothing"
        }
    };
    let message = format!(
        "the heap of {} keeps {} that the program has freed, while {} is live",
        heap.allocators(),
        Bytes(free),
        Bytes(live)
    );
    let evidence = vec![format!(
        "it is in {}; nothing has leaked, and the program can use it again",
        Count(arenas.max(1), "arena")
    )];
    let finding = Finding {
        evidence,
        ts: Some(heap.ts),
        ..case.finding(Kind::MemoryRetained, message, remedy)
    };
    let toucher = case.process.analyses.growth.culprit.as_ref().filter(|it| it.amount >= free / 4);
    vec![finding.blaming(toucher)]
}
