//! Deadlocks whose holders are not all known. Every thread that could be a slow holder must be ruled out.

use std::collections::HashSet;

use tracer_record::{Gap, Tid};

use super::{Present, Sleeper, deadlock_of, first_lines, names};
use crate::findings::prelude::*;
use crate::model::Role;
use crate::model::is_epoll_wait;
use crate::model::snapshot::Party;

/// While other threads can still wake, it takes this long to be sure that none of them will help.
pub const MIN_WAIT: Nanos = 2000 * MILLISECOND;
/// Where no holder can ever be learnt, there is nothing to be gained by waiting as long.
const MIN_WAIT_WITHOUT_HOLDERS: Nanos = 400 * MILLISECOND;

pub fn find(case: &Case<'_>, present: &Present<'_>) -> Option<Finding> {
    let asleep = present.asleep();
    let stuck = stuck_at_locks(&asleep, present);

    if !asleep.is_empty() && asleep.len() == present.count {
        if stuck.is_empty() {
            return None;
        }
        let reason = match stuck.len() {
            1 => "waits for a lock, and no thread is awake to release it",
            _ => "wait for locks, and no thread is awake to release one",
        };
        return Some(suspicion(case, &stuck, reason, &asleep));
    }

    let without_holder = stuck.iter().copied().filter(|sleeper| sleeper.wait.blocked_by.is_empty());
    let stuck_for = |time: Nanos| {
        let long: Vec<_> =
            without_holder.clone().filter(|sleeper| sleeper.wait.age_ns >= time).collect();
        let known = long
            .iter()
            .filter(|it| it.wait.futex.as_ref().is_some_and(|futex| futex.has_lock_address));
        (known.map(|sleeper| sleeper.wait.addr).collect::<HashSet<_>>().len() >= 2).then_some(long)
    };
    let stuck_tids: HashSet<_> = stuck.iter().map(|sleeper| sleeper.thread.tid).collect();
    let is_no_holder =
        |sleeper: &&Sleeper<'_>| stuck_tids.contains(&sleeper.thread.tid) || is_idle(sleeper);
    if let Some(long) = stuck_for(MIN_WAIT)
        && present.sleepers.iter().filter(is_no_holder).count() == present.count
    {
        let reason = "have long been waiting for different locks, and all other threads are idle";
        return Some(suspicion(case, &long, reason, &asleep));
    }

    let long =
        stuck_for(MIN_WAIT_WITHOUT_HOLDERS).filter(|long| gap(long) == Some(Gap::NoCleanupCode))?;
    // A thread that has been in one call all along is a likelier holder than one that goes about its work.
    let is_slow = |sleeper: &&Sleeper<'_>| sleeper.wait.age_ns >= MIN_WAIT_WITHOUT_HOLDERS;
    let has_slow_holder = present
        .sleepers
        .iter()
        .filter(is_slow)
        .any(|it| !is_no_holder(&it) && it.wait.futex.is_none());
    (!has_slow_holder)
        .then(|| suspicion(case, &long, "have long been waiting for different locks", &asleep))
}

/// The sleepers that wait for locks, less the workers of idle pools.
///
/// In a common kind of pool, one worker waits for a job with the queue's mutex held, and the others
/// wait for that mutex. It shows in that they all wait in one function.
fn stuck_at_locks<'a>(asleep: &[Sleeper<'a>], present: &Present<'_>) -> Vec<Sleeper<'a>> {
    let waits = present.sleepers.iter().map(|sleeper| sleeper.wait);
    let for_work =
        waits.filter(|wait| matches!(wait.role, Some(Role::Channel | Role::Condvar | Role::Park)));
    let pools: HashSet<_> =
        for_work.filter_map(|wait| wait.futex.as_ref()?.function.as_ref()).collect();
    let is_in_pool = |sleeper: &Sleeper<'_>| {
        let function = sleeper.wait.futex.as_ref().and_then(|futex| futex.function.as_ref());
        function.is_some_and(|function| pools.contains(function))
    };
    asleep
        .iter()
        .copied()
        .filter(|sleeper| sleeper.wait.is_for_a_lock() && !is_in_pool(sleeper))
        .collect()
}

/// Whether it is in a wait that programs do not make with a lock held. One that runs, sleeps, reads
/// or receives may well be a slow holder.
fn is_idle(sleeper: &Sleeper<'_>) -> bool {
    match sleeper.wait.role {
        Some(role) => matches!(role, Role::Join | Role::Condvar),
        None => sleeper.wait.call.is_some_and(is_epoll_wait),
    }
}

fn gap(sleepers: &[Sleeper<'_>]) -> Option<Gap> {
    sleepers.iter().find_map(|sleeper| sleeper.wait.inspected.as_ref()?.gap)
}

fn suspicion(
    case: &Case<'_>,
    stuck: &[Sleeper<'_>],
    reason: &str,
    asleep: &[Sleeper<'_>],
) -> Finding {
    let what = format!("{} {reason}", names(stuck.iter().map(|sleeper| sleeper.thread.label())));
    let blockers: HashSet<_> =
        stuck.iter().flat_map(|it| &it.wait.blocked_by).map(|it| it.party).collect();
    let is_holder = |sleeper: &&Sleeper<'_>| blockers.contains(&Party::Thread(sleeper.thread.tid));
    let holders = asleep.iter().filter(is_holder).filter(|holder| !holder.wait.is_for_a_lock());
    let culprits: Vec<_> = stuck.iter().chain(holders).copied().collect();
    let remedy = if culprits.len() > stuck.len() {
        "drop the guard before waiting for another thread"
    } else {
        "take the locks in one order everywhere, and hold none across a join; `tracer -k` shows how each thread got there"
    };

    let mut finding = deadlock_of(case, false, &culprits, &what, remedy);
    finding.evidence = evidence(asleep, &finding.tids);
    if stuck
        .iter()
        .any(|sleeper| sleeper.wait.blocked_by.is_empty() && sleeper.wait.inspected.is_some())
    {
        let why = gap(stuck).map_or(
            "no blocked thread's cleanup code would release it; fat LTO drops that code, and a guard may have been leaked",
            Gap::explain,
        );
        finding.evidence.push(format!("a holder cannot be learnt: {why}"));
    }
    finding
}

/// How a sleeper stands to a deadlock. The evidence lists them in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Involvement {
    Culprit,
    Behind,
    Unknown,
    Idle,
}

pub fn evidence(asleep: &[Sleeper<'_>], culprits: &[Tid]) -> Vec<String> {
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
        let holder = sleeper.wait.waits_for.filter(|_| sleeper.wait.role != Some(Role::Join));
        let held = holder.map_or(String::new(), |tid| format!(", held by thread {tid}"));
        let remark = match involvement(sleeper) {
            Involvement::Behind => ", so it is stuck behind them",
            Involvement::Idle => ", and is merely idle",
            Involvement::Culprit | Involvement::Unknown => "",
        };
        format!("{}{held}{remark}", sleeper.waiting())
    };
    let mut asleep = asleep.to_vec();
    asleep.sort_by_key(involvement);
    first_lines(asleep.iter().map(line))
}
