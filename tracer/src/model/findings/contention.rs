//! A lock for which threads wait often, and for a good part of the run.

use super::{Case, Finding, MILLISECOND, percent};
use crate::model::Role;
use crate::model::snapshot::{LockSnapshot, Peer};
use crate::units::{Count, Span};

const FEWEST_WAITS: u64 = 100;
const SHORTEST: u64 = 100 * MILLISECOND;
const MAX_FINDINGS: usize = 3;

pub fn find(case: &Case<'_>) -> Vec<Finding> {
    let enough = SHORTEST.max(case.process.duration_ns / 2);
    let hot = case
        .locks
        .iter()
        .filter(|lock| lock.contention && lock.waits >= FEWEST_WAITS && lock.wait_ns >= enough);
    hot.take(MAX_FINDINGS).map(|lock| finding(case, lock)).collect()
}

fn finding(case: &Case<'_>, lock: &LockSnapshot) -> Finding {
    let place = lock.site.as_ref().map_or(String::new(), |site| format!(", mostly in {site}"));
    let message = format!("threads waited {} for {}{place}", Span(lock.wait_ns), lock.title());
    let remedy = match lock.role {
        Role::ArenaLock => {
            "allocate less in hot loops, raise MALLOC_ARENA_MAX, or use an allocator with per-thread caches"
        }
        _ => "do less while holding it, split it into shards, or give each thread its own copy",
    };
    let share = percent(lock.wait_ns, case.process.duration_ns);
    let waits = format!(
        "{}, the longest {}; on average {}.{:02} threads were waiting",
        Count(lock.waits, "wait"),
        Span(lock.longest_ns),
        share / 100,
        share % 100
    );
    let waker = lock.wakers.first().map(|peer: &Peer| format!("most often released by {peer}"));
    Finding {
        tids: lock.waiters.iter().filter_map(|peer| peer.tid).collect(),
        evidence: [waits].into_iter().chain(waker).collect(),
        ..case.finding("contention", message, remedy)
    }
}
