//! A lock that is held for long while others wait, however seldom.

use std::collections::HashSet;

use super::LOCK_ROLES;
use super::library_lock;
use crate::findings::prelude::*;
use crate::model::Role;
use crate::model::snapshot::{Doing, HolderRow, LockSnapshot};

pub const RULE: Rule = Rule {
    name: "long-hold",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Function,
    needs: &[LOCK_ROLES],
    explains: &[
        (Link::SameLock, &[Kind::Contention, Kind::BlockingInAsync]),
        (Link::SameFunction, &[Kind::BlockingInAsync, Kind::LongPoll, Kind::OnCpu]),
    ],
    describe: || {
        format!(
            "Others wait while a lock is held for {}, or repeatedly for {}. Not while its holder waits for work or a CPU",
            Span(MIN_SINGLE_HOLD),
            Span(MIN_REPEATED_HOLD)
        )
    },
    find,
};

/// One hold of this length is enough.
const MIN_SINGLE_HOLD: Nanos = 50 * MILLISECOND;
/// Holds of this length are too, if they happen again and have caused enough waiting.
const MIN_REPEATED_HOLD: Nanos = 20 * MILLISECOND;
const MIN_WAIT_CAUSED: Nanos = 100 * MILLISECOND;

fn find(case: &Case<'_>) -> Vec<Finding> {
    // An initialiser runs once, and there is nothing for the others to do but wait.
    let locks = case.locks.iter().filter(|lock| lock.role != Role::Once);
    locks.flat_map(|lock| of_lock(case, lock)).collect()
}

/// One for each place in the code that holds it too long.
fn of_lock(case: &Case<'_>, lock: &LockSnapshot) -> Vec<Finding> {
    let is_trigger = |holder: &HolderRow| case.trigger_at_lock(lock, Some(holder)).is_some();
    let mut holders: Vec<_> =
        lock.holders.iter().filter(|it| is_fault(it) || is_trigger(it)).collect();
    holders.sort_by_key(|holder| !is_trigger(holder));
    let mut places = HashSet::new();
    holders.retain(|holder| {
        // One that has no stack may be any of the others.
        let is_new = match holder.stack.first() {
            Some(frame) => places.insert(Some(&frame.text)),
            None => places.is_empty() && places.insert(None),
        };
        is_new || is_trigger(holder)
    });
    holders.into_iter().map(|holder| finding(case, lock, holder)).collect()
}

fn is_fault(holder: &HolderRow) -> bool {
    let is_long = holder.longest_ns >= MIN_SINGLE_HOLD
        || (holder.longest_ns >= MIN_REPEATED_HOLD
            && holder.holds > 1
            && holder.caused_ns >= MIN_WAIT_CAUSED);
    // A hook that prints a backtrace holds a lock of std's for that. The panic is the finding.
    is_long
        && !holder.is_panicking
        && match holder.doing {
            // The machine is to blame for that.
            Doing::Queued => false,
            // That is for the rules about deadlocks.
            Doing::Waiting { .. } if holder.still_held => false,
            // In a common kind of pool, one worker waits for a job with the queue's lock held.
            ref doing => !doing.is_idle(),
        }
}

fn finding(case: &Case<'_>, lock: &LockSnapshot, holder: &HolderRow) -> Finding {
    let remedy = match holder.doing {
        Doing::Computing => {
            "compute on a copy outside the lock, and take it only to swap the result in"
        }
        Doing::Queued => {
            "the holder had no CPU: run fewer threads, or give the process more CPUs or more weight"
        }
        Doing::Waiting { .. } => {
            "release this lock before taking the other, or shorten the other's holds"
        }
        _ => {
            "drop the guard before sleeping or doing I/O, and take the lock again to store the result"
        }
    };
    // Of std's locks, those of the streams have guards that the program can keep.
    let is_private = lock.owner.as_ref().is_some_and(|owner| owner.site.is_some());
    let remedy = library_lock::remedy(lock).filter(|_| is_private).unwrap_or_else(|| remedy.into());
    let place = lock.where_waited();
    let mut evidence = vec![
        format!(
            "{} like it made others wait {} in all",
            Count(holder.holds, "hold"),
            Span(holder.caused_ns)
        ),
        format!(
            "{} for the lock, the longest {}{place}",
            Count(lock.waits, "wait"),
            Span(lock.longest_ns)
        ),
    ];
    evidence.extend(holder.because.clone());
    let message = format!("{} was held by {holder}", lock.title());
    Finding {
        tids: holder.tids.clone(),
        tasks: holder.task.into_iter().collect(),
        evidence,
        stack: holder.stack.clone(),
        ts: Some(holder.ts),
        cost_ns: Some(holder.caused_ns),
        lock: Some(lock.addr),
        ..case.finding(Kind::LongHold, message, remedy)
    }
    .triggered_by(case.trigger_at_lock(lock, Some(holder)))
}
