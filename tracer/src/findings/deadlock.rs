//! Threads that wait for each other.
//!
//! A join names its thread and a pthread mutex its holder, so a cycle of those is proof. Rust's
//! locks name nobody. There a deadlock is only suspected, and only once every thread that could be
//! a slow holder has been ruled out.

use std::collections::{HashMap, HashSet};

use super::{Case, Finding, MILLISECOND, Rule, When};
use crate::model::Role;
use crate::model::snapshot::{FutexWait, ThreadSnapshot, WaitSnapshot};
use crate::record::{Nanos, Tid};
use crate::units::{Count, Span};

pub const RULE: Rule = Rule { find, when: When::Always };

/// When every thread sleeps for good, this is only to be sure that no wake-up is on its way.
const STILL: Nanos = 100 * MILLISECOND;
/// While other threads can still wake, it takes longer to be sure that none of them will help.
const LONG: Nanos = 2000 * MILLISECOND;
const MAX_EVIDENCE: usize = 12;

/// A thread in a futex wait that has no timeout.
#[derive(Clone, Copy)]
struct Sleeper<'a> {
    thread: &'a ThreadSnapshot,
    wait: &'a WaitSnapshot,
    futex: &'a FutexWait,
}

impl<'a> Sleeper<'a> {
    fn of(thread: &'a ThreadSnapshot) -> Option<Self> {
        let wait = thread.wait.as_ref()?;
        let futex = wait.futex.as_ref()?;
        let is_still = wait.age_ns >= STILL || wait.at_least;
        (is_still && !futex.is_timed).then_some(Self { thread, wait, futex })
    }
}

fn find(case: &Case<'_>) -> Vec<Finding> {
    let is_present =
        |thread: &&ThreadSnapshot| thread.ended_ns.is_none() || thread.ended_with_process;
    let present: Vec<_> = case.threads.iter().copied().filter(is_present).collect();
    let asleep: Vec<_> = present.iter().copied().filter_map(Sleeper::of).collect();
    if let Some(cycle) = cycle(&asleep) {
        let reason = if cycle.len() == 1 {
            "waits for a lock that it holds itself"
        } else {
            "wait for each other in a cycle"
        };
        return vec![deadlock(case, "deadlock", &cycle, reason, &asleep)];
    }

    // Another process may wake a thread that waits on a shared word.
    let asleep: Vec<_> = asleep.into_iter().filter(|sleeper| sleeper.futex.is_private).collect();
    let stuck = stuck_at_locks(&asleep, &present);
    let is_all_asleep = !asleep.is_empty() && asleep.len() == present.len();
    if is_all_asleep && !stuck.is_empty() {
        let reason = match stuck.len() {
            1 => "waits for a lock, and no thread is awake to release it",
            _ => "wait for locks, and no thread is awake to release one",
        };
        return vec![deadlock(case, "suspected deadlock", &stuck, reason, &asleep)];
    }
    if is_all_asleep
        && asleep.iter().all(|sleeper| sleeper.wait.age_ns >= LONG / 2 || sleeper.wait.at_least)
    {
        return vec![hang(case, &asleep)];
    }

    let long_stuck: Vec<_> =
        stuck.iter().copied().filter(|sleeper| sleeper.wait.age_ns >= LONG).collect();
    let known_locks = long_stuck.iter().filter(|sleeper| sleeper.futex.has_lock_address);
    let locks: HashSet<_> = known_locks.map(|sleeper| sleeper.wait.addr).collect();
    let stuck_tids: HashSet<_> = stuck.iter().map(|sleeper| sleeper.thread.tid).collect();
    if locks.len() >= 2
        && present.iter().all(|thread| stuck_tids.contains(&thread.tid) || is_idle(thread))
    {
        let reason = "have long been waiting for different locks, and all other threads are idle";
        return vec![deadlock(case, "suspected deadlock", &long_stuck, reason, &asleep)];
    }
    Vec::new()
}

/// The sleepers that wait for locks, less the workers of idle pools.
///
/// In a common kind of pool, one worker waits for a job with the queue's mutex held, and the others
/// wait for that mutex. It shows in that they all wait in one function.
fn stuck_at_locks<'a>(asleep: &[Sleeper<'a>], present: &[&ThreadSnapshot]) -> Vec<Sleeper<'a>> {
    let waits = present.iter().filter_map(|thread| thread.wait.as_ref());
    let for_work =
        waits.filter(|wait| matches!(wait.role, Some(Role::Channel | Role::Condvar | Role::Park)));
    let pools: HashSet<_> =
        for_work.filter_map(|wait| wait.futex.as_ref()?.function.as_ref()).collect();
    let is_in_pool = |sleeper: &Sleeper<'_>| {
        sleeper.futex.function.as_ref().is_some_and(|function| pools.contains(function))
    };
    asleep
        .iter()
        .copied()
        .filter(|sleeper| sleeper.wait.is_for_a_lock() && !is_in_pool(sleeper))
        .collect()
}

/// Whether it is in a wait that programs do not make with a lock held. One that runs, sleeps, reads
/// or receives may well be a slow holder.
fn is_idle(thread: &ThreadSnapshot) -> bool {
    thread.wait.as_ref().is_some_and(|wait| match wait.role {
        Some(role) => matches!(role, Role::Join | Role::Condvar),
        None => wait.on.starts_with("epoll_"),
    })
}

fn cycle<'a>(asleep: &[Sleeper<'a>]) -> Option<Vec<Sleeper<'a>>> {
    let by_tid: HashMap<Tid, Sleeper<'a>> =
        asleep.iter().map(|&sleeper| (sleeper.thread.tid, sleeper)).collect();
    let mut visited = HashSet::new();
    for &start in asleep {
        // Each thread waits for at most one other, so a path ends, joins an earlier path, or meets itself.
        let mut path: Vec<Sleeper<'a>> = Vec::new();
        let mut next = Some(start);
        while let Some(sleeper) = next {
            if !visited.insert(sleeper.thread.tid) {
                match path.iter().position(|earlier| earlier.thread.tid == sleeper.thread.tid) {
                    Some(first) => return Some(path.split_off(first)),
                    None => break,
                }
            }
            path.push(sleeper);
            next = sleeper.wait.waits_for.and_then(|tid| by_tid.get(&tid).copied());
        }
    }
    None
}

fn deadlock(
    case: &Case<'_>,
    verdict: &str,
    culprits: &[Sleeper<'_>],
    reason: &str,
    asleep: &[Sleeper<'_>],
) -> Finding {
    const NAMED: usize = 4;
    let mut names: Vec<_> =
        culprits.iter().take(NAMED).map(|sleeper| sleeper.thread.label()).collect();
    if culprits.len() > NAMED {
        names.push(format!("{} more", culprits.len() - NAMED));
    }
    let message = format!("{verdict}: {} {reason}", names.join(" and "));
    let remedy = "take the locks in one order everywhere, and hold none across a join; `tracer -k` shows how each thread got there";
    let tids: Vec<_> = culprits.iter().map(|sleeper| sleeper.thread.tid).collect();
    Finding { evidence: evidence(asleep, &tids), tids, ..case.finding("deadlock", message, remedy) }
}

fn hang(case: &Case<'_>, asleep: &[Sleeper<'_>]) -> Finding {
    let message = format!(
        "the process hangs: {} asleep with no timeout, and none awake to wake them",
        Count(asleep.len() as u64, "thread")
    );
    let remedy =
        "look for a notify or a send that came too early or never, or a sender that is not dropped";
    let tids = asleep.iter().map(|sleeper| sleeper.thread.tid).collect();
    Finding { evidence: evidence(asleep, &[]), tids, ..case.finding("hang", message, remedy) }
}

/// How a sleeper stands to a deadlock. The evidence lists them in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Involvement {
    Culprit,
    Behind,
    Unknown,
    Idle,
}

fn evidence(asleep: &[Sleeper<'_>], culprits: &[Tid]) -> Vec<String> {
    let culprits: HashSet<_> = culprits.iter().collect();
    let involvement = |sleeper: &Sleeper<'_>| match sleeper.wait.waits_for {
        _ if culprits.contains(&sleeper.thread.tid) => Involvement::Culprit,
        Some(tid) if culprits.contains(&tid) => Involvement::Behind,
        Some(_) => Involvement::Unknown,
        None if culprits.is_empty()
            || sleeper.wait.is_for_a_lock()
            || sleeper.wait.role == Some(Role::Futex) =>
        {
            Involvement::Unknown
        }
        None => Involvement::Idle,
    };
    let line = |sleeper: &Sleeper<'_>| {
        let Sleeper { thread, wait, .. } = sleeper;
        let at_least = if wait.at_least { "at least " } else { "" };
        let remark = match involvement(sleeper) {
            Involvement::Behind => ", so it is stuck behind them",
            Involvement::Idle => ", and is merely idle",
            Involvement::Culprit | Involvement::Unknown => "",
        };
        format!(
            "{} has waited {at_least}{} on {}{remark}",
            thread.label(),
            Span(wait.age_ns),
            wait.on
        )
    };
    let mut asleep = asleep.to_vec();
    asleep.sort_by_key(involvement);
    let mut lines: Vec<_> = asleep.iter().take(MAX_EVIDENCE).map(line).collect();
    if asleep.len() > MAX_EVIDENCE {
        lines.push(format!("and {} more", asleep.len() - MAX_EVIDENCE));
    }
    lines
}
