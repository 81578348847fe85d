//! A lock for which threads wait often, and for a good part of the run.

use super::LOCK_ROLES;
use super::library_lock;
use crate::findings::prelude::*;
use crate::model::Role;
use crate::model::snapshot::{HolderRow, LockSnapshot, Peer};

pub const RULE: Rule = Rule {
    name: "contention",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Process,
    needs: &[LOCK_ROLES],
    explains: &[(Link::SameFunction, &[Kind::OnCpu])],
    describe: || {
        format!(
            "{MIN_WAITS} waits for one lock add up to {} and half the run; or busy threads take turns at a condvar",
            Span(MIN_WAIT_TIME)
        )
    },
    find,
};

const MIN_WAITS: u64 = 100;
const MIN_WAIT_TIME: u64 = 100 * MILLISECOND;
const NAMED_WAITERS: usize = 3;
/// A thread is said to release a lock most often only with this share. A narrow lead is chance.
const CLEAR_MAJORITY_PERCENT: u64 = 60;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let enough = MIN_WAIT_TIME.max(case.process.duration_ns / 2);
    let is_hot = |lock: &&&LockSnapshot| {
        (lock.keeps_from_work() && lock.waits >= MIN_WAITS && lock.wait_ns >= enough)
            || case.trigger_at_lock(lock, None).is_some()
    };
    let hot = case.locks.iter().filter(is_hot).map(|lock| finding(case, lock));
    hot.chain(
        case.locks
            .iter()
            .filter(|lock| lock.wait_ns >= enough)
            .filter_map(|it| built_from_condvar(case, it)),
    )
    .collect()
}

/// A lock may be built from a condvar, as Python's GIL is. Its threads then all wait at one place, wake
/// each other there, and all have work, of which they do only as much as one CPU could.
fn built_from_condvar(case: &Case<'_>, lock: &LockSnapshot) -> Option<Finding> {
    const MIN_HANDOVERS: u64 = 20;
    let site = lock
        .sites
        .first()
        .filter(|it| lock.role == Role::Condvar && percent(it.wait_ns, lock.wait_ns) >= 90)?;
    let threads: Vec<_> = lock.waiters.iter().filter_map(|peer| case.thread(peer.tid?)).collect();
    let wakes = |is_counted: &dyn Fn(u32) -> bool| {
        total(lock.wakers.iter().filter(|it| it.tid.is_some_and(is_counted)).map(|it| it.count))
    };
    let handovers = wakes(&|tid| threads.iter().any(|thread| thread.tid == tid));
    let running = total(threads.iter().filter_map(|thread| thread.running_ns));
    let wanted =
        running.saturating_add(total(threads.iter().filter_map(|thread| thread.runnable_ns)));
    let busy = threads
        .iter()
        .filter(|it| percent(it.running_ns.unwrap_or(0), running) >= 50 / threads.len() as u64)
        .count();
    let is_a_lock = busy >= 2
        && handovers >= MIN_HANDOVERS
        && percent(handovers, wakes(&|_| true)) >= 90
        && usual_waker(lock).is_none_or(|it| percent(it.count, handovers) < 80)
        && percent(running, case.process.duration_ns) <= 110
        && percent(wanted, case.process.duration_ns) >= 60;
    let message = format!(
        "{} take turns at {}, which works as a lock: they waited {} in {}",
        Count(busy as u64, "thread"),
        lock.title(),
        Span(lock.wait_ns),
        site.site
    );
    let remedy = "do the long work without it, or in separate processes. In a Python extension, release the GIL around Rust code";
    is_a_lock.then(|| Finding {
        tids: threads.iter().map(|thread| thread.tid).collect(),
        evidence: vec![
            format!("only one runs at a time, for {} in all", Span(running)),
            worst_affected(lock),
        ],
        cost_ns: Some(lock.wait_ns),
        lock: Some(lock.addr),
        site: lock.site.clone(),
        ..case.finding(Kind::Contention, message, remedy)
    })
}

fn finding(case: &Case<'_>, lock: &LockSnapshot) -> Finding {
    let place = match lock.owner.as_ref().and_then(|owner| owner.site.as_ref()) {
        Some(site) => format!(", which it takes in {site}"),
        None => lock.where_waited(),
    };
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
    let remedy = library_lock::remedy(lock).unwrap_or_else(|| remedy.into());
    let share = percent(lock.wait_ns, case.process.duration_ns);
    let waits = format!(
        "{}, the longest {}; on average {}.{:02} threads were waiting",
        Count(lock.waits, "wait"),
        Span(lock.longest_ns),
        share / 100,
        share % 100
    );
    let mut evidence = vec![waits, worst_affected(lock)];
    evidence.extend(lock.owner.as_ref().and_then(|_| library_lock::callers(lock)));
    evidence.extend(usual_waker(lock).map(|peer| format!("most often released by {peer}")));
    let holder = lock.holders.first().filter(|holder| !holder.stack.is_empty());
    let share_of = |holder: &HolderRow| percent(holder.caused_ns, lock.wait_ns);
    evidence.extend(holder.map(|holder| match share_of(holder) {
        50.. => format!("most of the waiting was for {holder} at the longest"),
        share => format!("{share}% of the waiting was for {holder} at the longest"),
    }));
    // All who use a library's lock have a part in it, so one is blamed only for a majority.
    let culprit = holder.filter(|holder| lock.owner.is_none() || share_of(holder) >= 50);
    Finding {
        tids: lock.waiters.iter().filter_map(|peer| peer.tid).collect(),
        evidence,
        stack: culprit.map(|holder| holder.stack.clone()).unwrap_or_default(),
        ts: holder.map(|holder| holder.ts),
        cost_ns: Some(lock.wait_ns),
        lock: Some(lock.addr),
        site: lock.site.clone(),
        ..case.finding(Kind::Contention, message, remedy)
    }
    .triggered_by(case.trigger_at_lock(lock, None))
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
