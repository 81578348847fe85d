//! A lock for which threads wait often, and for a good part of the run.

use super::{Case, Finding, MILLISECOND, Rule, When, percent, total};
use crate::model::Role;
use crate::model::snapshot::{LockSnapshot, Peer};
use crate::units::{Count, Span};

pub const RULE: Rule = Rule { find, when: When::Always };

const FEWEST_WAITS: u64 = 100;
const SHORTEST: u64 = 100 * MILLISECOND;
const MAX_FINDINGS: usize = 3;
const NAMED_WAITERS: usize = 3;
/// A thread is said to release a lock most often only with this share. A narrow lead is chance.
const CLEAR_MAJORITY_PERCENT: u64 = 60;

fn find(case: &Case<'_>) -> Vec<Finding> {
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
        Role::ArenaLock if lock.variable.as_deref() == Some("__malloc_lock") => {
            "musl's malloc has one lock for all threads: allocate less in hot loops, or use an allocator with per-thread caches"
        }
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
    let mut evidence = vec![waits, worst_affected(lock)];
    evidence.extend(usual_waker(lock).map(|peer| format!("most often released by {peer}")));
    let holder = lock.holders.first().filter(|holder| !holder.stack.is_empty());
    evidence.extend(
        holder.map(|holder| format!("most of the waiting was for {holder} at the longest")),
    );
    Finding {
        tids: lock.waiters.iter().filter_map(|peer| peer.tid).collect(),
        evidence,
        stack: holder.map(|holder| holder.stack.clone()).unwrap_or_default(),
        ts: holder.map(|holder| holder.ts),
        cost_ns: Some(lock.wait_ns),
        lock: Some(lock.addr),
        ..case.finding("contention", message, remedy)
    }
}

fn worst_affected(lock: &LockSnapshot) -> String {
    let describe = |peer: &Peer| format!("{peer} {}", Span(peer.wait_ns.unwrap_or(0)));
    let named: Vec<_> = lock.waiters.iter().take(NAMED_WAITERS).map(describe).collect();
    match lock.waiters_omitted + (lock.waiters.len() - named.len()) as u64 {
        0 => format!("waited most: {}", named.join(", ")),
        others => format!(
            "waited most: {}; {} waited less",
            named.join(", "),
            Count(others, "other thread")
        ),
    }
}

fn usual_waker(lock: &LockSnapshot) -> Option<&Peer> {
    // With some wakers left out, only the number of waits bounds the number of wakes.
    let wakes = if lock.wakers_omitted > 0 {
        lock.waits
    } else {
        total(lock.wakers.iter().map(|peer| peer.count))
    };
    lock.wakers
        .iter()
        .find(|peer| peer.tid.is_some() && percent(peer.count, wakes) >= CLEAR_MAJORITY_PERCENT)
}
