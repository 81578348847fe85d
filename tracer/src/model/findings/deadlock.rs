//! Threads that wait for each other.
//!
//! A join names its thread and a pthread mutex its holder, so a cycle of those is proof. Rust's
//! locks name nobody, so the most that can be said of them is that a deadlock is suspected.

use std::collections::{HashMap, HashSet};

use super::{Case, Finding, MILLISECOND};
use crate::model::snapshot::{ThreadSnapshot, WaitSnapshot};
use crate::record::{Nanos, Tid};
use crate::units::{Count, Span};

/// When every thread sleeps for good, this is only to be sure that no wake-up is on its way.
const STILL: Nanos = 100 * MILLISECOND;
/// While other threads run, one of them may be a slow holder.
const LONG: Nanos = 2000 * MILLISECOND;
const MAX_EVIDENCE: usize = 12;

type Waiter<'a> = (&'a ThreadSnapshot, &'a WaitSnapshot);

pub fn find(case: &Case<'_>) -> Vec<Finding> {
    let present: Vec<_> = case
        .threads
        .iter()
        .copied()
        .filter(|thread| thread.ended_ns.is_none() || thread.was_cut_down)
        .collect();
    let waiting = present.iter().filter_map(|&thread| Some((thread, thread.wait.as_ref()?)));
    let asleep: Vec<Waiter<'_>> = waiting
        .filter(|(_, wait)| wait.is_endless && (wait.age_ns >= STILL || wait.at_least))
        .collect();
    let is_all_asleep = !asleep.is_empty() && asleep.len() == present.len();
    let on_locks = |age| {
        asleep.iter().copied().filter(move |(_, wait)| wait.is_for_a_lock && wait.age_ns >= age)
    };
    let locks_long_awaited =
        on_locks(LONG).map(|(_, wait)| wait.addr).collect::<HashSet<_>>().len();

    let (verdict, culprits): (_, Vec<_>) = match cycle(&asleep) {
        Some(cycle) => ("deadlock", cycle),
        None if is_all_asleep && on_locks(0).next().is_some() => {
            ("suspected deadlock", on_locks(0).collect())
        }
        None if locks_long_awaited >= 2 => ("suspected deadlock", on_locks(LONG).collect()),
        None if is_all_asleep
            && asleep.iter().all(|(_, wait)| wait.age_ns >= LONG / 2 || wait.at_least) =>
        {
            return vec![hang(case, &asleep)];
        }
        None => return Vec::new(),
    };
    let tids: Vec<Tid> = culprits.iter().map(|(thread, _)| thread.tid).collect();
    let names: Vec<_> = culprits.iter().take(4).map(|(thread, _)| thread.label()).collect();
    let more = if tids.len() > names.len() {
        format!(" and {} more", tids.len() - names.len())
    } else {
        String::new()
    };
    let reason = match verdict {
        "deadlock" => "wait for each other in a cycle",
        _ if is_all_asleep => "wait for locks, and no thread is awake to release one",
        _ => "have long been waiting for different locks",
    };
    let reason = if tids.len() == 1 {
        "waits for a lock, and no thread is awake to release it"
    } else {
        reason
    };
    let message = format!("{verdict}: {}{more} {reason}", names.join(" and "));
    let remedy = "take the locks in one order everywhere, and hold none across a join; `tracer -k` shows how each thread got there";
    vec![Finding {
        evidence: evidence(&asleep, &tids),
        tids,
        ..case.finding("deadlock", message, remedy)
    }]
}

fn cycle<'a>(asleep: &[Waiter<'a>]) -> Option<Vec<Waiter<'a>>> {
    let by_tid: HashMap<Tid, Waiter<'a>> =
        asleep.iter().map(|&waiter| (waiter.0.tid, waiter)).collect();
    let next = |(_, wait): &Waiter<'a>| by_tid.get(&wait.waits_for?).copied();
    let mut visited = HashSet::new();
    asleep.iter().find_map(|&start| {
        let path: Vec<_> = std::iter::successors(Some(start), next)
            .take_while(|(thread, _)| visited.insert(thread.tid))
            .collect();
        let (closes_on, _) = next(path.last()?)?;
        path.iter()
            .position(|(thread, _)| thread.tid == closes_on.tid)
            .map(|first| path[first..].to_vec())
    })
}

fn hang(case: &Case<'_>, asleep: &[Waiter<'_>]) -> Finding {
    let message = format!(
        "the process hangs: {} asleep with no timeout, and none awake to wake them",
        Count(asleep.len() as u64, "thread")
    );
    let remedy =
        "look for a notify or a send that came too early or never, or a sender that is not dropped";
    let tids = asleep.iter().map(|(thread, _)| thread.tid).collect();
    Finding { evidence: evidence(asleep, &[]), tids, ..case.finding("hang", message, remedy) }
}

/// The culprits, then those who wait for them, then the idle.
fn evidence(asleep: &[Waiter<'_>], culprits: &[Tid]) -> Vec<String> {
    let culprits: HashSet<_> = culprits.iter().collect();
    let part = |(thread, wait): &Waiter<'_>| match wait.waits_for {
        _ if culprits.contains(&thread.tid) => (0, ""),
        Some(tid) if culprits.contains(&tid) => (1, ", so it is stuck behind them"),
        _ if wait.is_for_a_lock || wait.waits_for.is_some() || culprits.is_empty() => (2, ""),
        _ => (3, ", and is merely idle"),
    };
    let mut asleep = asleep.to_vec();
    asleep.sort_by_key(part);
    let line = |waiter: &Waiter<'_>| {
        let (thread, wait) = waiter;
        let age = format!("{}{}", if wait.at_least { "at least " } else { "" }, Span(wait.age_ns));
        format!("{} has waited {age} on {}{}", thread.label(), wait.on, part(waiter).1)
    };
    let rest =
        asleep.len().checked_sub(MAX_EVIDENCE + 1).map(|rest| format!("and {} more", rest + 1));
    asleep.iter().take(MAX_EVIDENCE).map(line).chain(rest).collect()
}
