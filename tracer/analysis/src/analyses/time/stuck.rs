//! The program's work waits for something that somebody owes it, and that does not come.

use tracer_record::escape::Escaped;

use super::present::{MIN_WAIT, SURE_WAIT};
use super::{Owed, Party, StuckWait, Timeout};
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "stuck",
    severity: Severity::Fault,
    impact: Impact::Stops,
    one_for_each: Culprits::Function,
    needs: &[Need::NO_CALL_FILTER],
    explains: &[
        (
            Link::SameProcess,
            &[Kind::Outage, Kind::TaskLeak, Kind::ThreadLeak, Kind::DescriptorLeak],
        ),
        (Link::SameThread, &[Kind::LongHold, Kind::BlockingInAsync]),
    ],
    describe: || {
        format!(
            "The main thread or a client waits for a peer's answer, a lock, or a future that is not polled or has no thread, for the trace's last quarter: from {} to {}",
            Span(MIN_WAIT),
            Span(SURE_WAIT)
        )
    },
    find,
};

fn find(case: &Case<'_>) -> Vec<Finding> {
    let all = case.snapshot.analyses.time.present.stuck.iter();
    let cycles = case.snapshot.analyses.tasks.cycles.iter().filter(|it| it.pid == case.process.pid);
    let deadlocked: Vec<_> = cycles.flat_map(|it| &it.members).map(|it| it.id).collect();
    let is_deadlock = |it: &StuckWait| match &it.owed {
        Owed::Permit { task, .. } => deadlocked.contains(task),
        Owed::Release => !(Kind::Deadlock.rule().find)(case).is_empty(),
        _ => false,
    };
    all.filter(|stuck| stuck.pid == case.process.pid && !is_deadlock(stuck))
        .map(|stuck| finding(case, stuck))
        .collect()
}

fn finding(case: &Case<'_>, stuck: &StuckWait) -> Finding {
    let StuckWait { parties, step, .. } = stuck;
    let (tids, tasks) = Party::split(parties);
    let who = match (&tids[..], &tasks[..]) {
        (&[tid], []) => {
            case.thread(tid).map_or_else(|| format!("thread {tid}"), |it| it.label()) + " has"
        }
        ([], [_]) => "a task has".into(),
        ([], _) => format!("{} have", Count(tasks.len() as u64, "task")),
        _ => format!("{} have", Count(parties.len() as u64, "thread")),
    };
    let waited = format!(
        "{who} waited {}{}",
        if stuck.at_least { "at least " } else { "" },
        Span(step.time_ns)
    );
    let (on, place) = (step.on.as_deref().unwrap_or("?"), step.place());
    const SET_A_TIMEOUT: &str = "find out why the peer is silent, and give the request a timeout";
    let mut stack = step.stack.clone();
    let (message, ender, remedy) = match &stuck.owed {
        Owed::Reply => (
            format!("{waited} for an answer on {on}{place}"),
            "the peer has been sent a request, and has sent nothing since".into(),
            SET_A_TIMEOUT,
        ),
        Owed::Connection => (
            format!("{waited} to connect {on}{place}"),
            "the peer has neither accepted nor refused, as when a firewall drops packets or its backlog is full".into(),
            "check the address and the way there, and give the connect a timeout",
        ),
        Owed::Room => (
            format!("{waited} to write on {on}{place}"),
            "the socket's buffers are full, since the peer does not read".into(),
            "read the peer's answers while you write, and give the write a timeout",
        ),
        Owed::FileLock => {
            let waits = tids.iter().filter_map(|&tid| case.thread(tid)?.wait.as_ref()?.inspected.as_ref());
            let holder = waits.filter_map(|it| it.file_lock.as_ref()).next();
            let ender = match holder.and_then(|it| Some((it.holder?, it.holder_name))) {
                Some((pid, _)) if pid == stuck.pid => "this process holds it itself, through another descriptor".into(),
                Some((pid, Some(name))) => format!("process {pid} ({name}) holds it"),
                Some((pid, None)) => format!("process {pid} has taken it"),
                None => "its holder could not be found".into(),
            };
            let path = holder.map_or(on.into(), |it| Escaped(&it.path).to_string());
            (
                format!("{waited} for the lock on {path}{place}"),
                ender,
                "end or wait for the holder; to tell the user instead of hanging, try the lock first without blocking",
            )
        }
        Owed::Unlock => (
            format!("{waited} for {on}{place}"),
            "no suspended task holds it, so its guard is kept in some value, or by a thread".into(),
            "look for a guard that was stored or leaked",
        ),
        Owed::Release => (
            format!("{waited} for {on}{place}"),
            "its holder could not be learnt, and no thread is at work".into(),
            "look for a thread that waits, sleeps or reads with the guard in hand, and drop the guard before that",
        ),
        Owed::Driver => (
            format!("{waited} on {on}{place}, and blocks its async runtime's only thread meanwhile"),
            "no timer, socket or other task of that runtime can wake it".into(),
            "await the future or the channel instead, or move the wait into spawn_blocking",
        ),
        Owed::Thread { task, future } => (
            format!("{waited} on {on}{place}, and blocks its async runtime's thread meanwhile"),
            format!("task {task}{} has been woken, and cannot run", future.as_ref().map_or(String::new(), |it| format!(" ({it})"))),
            "await a channel from tokio::sync instead, or move the wait into spawn_blocking",
        ),
        Owed::Permit { task, future, stack: awaits, is_unpolled } => {
            let holder = future.clone().unwrap_or_else(|| format!("task {task}"));
            stack.clone_from(awaits);
            let how = match is_unpolled {
                true => "was given in a future that it no longer polls",
                false => "holds while it waits for more",
            };
            (
                format!("{waited} for {on}, which {holder} {how}"),
                format!("only task {task} could pass it on; the others wait{place}"),
                "take one permit at a time. In the arm of a select!, await nothing while another arm's future is kept: spawn that future, or drop it",
            )
        }
    };
    let timeout = match stuck.timeout {
        Timeout::None => "it has no timeout".into(),
        Timeout::Some(Some(left)) => format!("it times out in {}", Span(left)),
        Timeout::Some(None) => "it has a timeout".into(),
        Timeout::Unknown => "whether it has a timeout was not seen".into(),
    };
    let behind = match (stuck.clients, stuck.stops_main) {
        (0, false) => String::new(),
        (0, true) => ", and the main thread waits for it".into(),
        (clients, _) => format!(", and holds up {}", Count(clients, "client")),
    };
    Finding {
        evidence: vec![ender, timeout + &behind],
        tids,
        tasks,
        stack,
        ts: Some(stuck.since),
        cost_ns: Some(step.time_ns.saturating_mul(parties.len() as u64)),
        ..case.finding(Kind::Stuck, message, remedy)
    }
}
