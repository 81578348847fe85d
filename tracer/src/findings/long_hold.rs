//! A lock that is held for long while others wait, however seldom.

use super::{Case, Finding, MILLISECOND, Rule, When};
use crate::model::Role;
use crate::model::snapshot::{Doing, HolderRow, LockSnapshot};
use crate::record::Nanos;
use crate::units::{Count, Span};

pub const RULE: Rule = Rule { find, when: When::Always };

/// One hold of this length is enough.
const VERY_LONG: Nanos = 50 * MILLISECOND;
/// Holds of this length are too, if they happen again and have caused enough waiting.
const LONG: Nanos = 20 * MILLISECOND;
const ENOUGH_WAITING: Nanos = 100 * MILLISECOND;
const MAX_FINDINGS: usize = 3;

fn find(case: &Case<'_>) -> Vec<Finding> {
    // An initialiser runs once, and there is nothing for the others to do but wait.
    let locks = case.locks.iter().filter(|lock| lock.role != Role::Once);
    let holds = locks.filter_map(|lock| Some((lock, lock.holders.iter().find(|it| is_fault(it))?)));
    holds.take(MAX_FINDINGS).map(|(lock, holder)| finding(case, lock, holder)).collect()
}

fn is_fault(holder: &HolderRow) -> bool {
    let is_long = holder.longest_ns >= VERY_LONG
        || (holder.longest_ns >= LONG && holder.holds > 1 && holder.caused_ns >= ENOUGH_WAITING);
    is_long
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
        Doing::Waiting { .. } => {
            "release this lock before taking the other, or shorten the other's holds"
        }
        _ => {
            "drop the guard before sleeping or doing I/O, and take the lock again to store the result"
        }
    };
    let place = lock.site.as_ref().map_or(String::new(), |site| format!(", mostly in {site}"));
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
        ..case.finding("long-hold", message, remedy)
    }
}
