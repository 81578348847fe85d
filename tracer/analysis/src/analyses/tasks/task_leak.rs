//! Async tasks of one kind pile up, and do not end.

use super::CENSUS;
use super::{FutureRow, Growth, WaitGroup};
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "task-leak",
    severity: Severity::Fault,
    impact: Impact::Grows,
    one_for_each: Culprits::Process,
    needs: &[CENSUS, Need::LONG_RUN],
    explains: &[(Link::SameProcess, &[Kind::MemoryGrowth, Kind::DescriptorLeak])],
    describe: || {
        format!(
            "A future's live tasks rise by {MIN_GAIN} over {}, and hardly any end. Not while they serve connections or await a deadline",
            Span(MIN_RISE_TIME)
        )
    },
    find,
};

const MIN_GAIN: u64 = 50;
/// A pool that is filled at the start rises too, but only once, and for a small part of the run.
const MIN_RISES: u64 = 4;
const MIN_RISE_TIME: u64 = 500 * MILLISECOND;
const PARTS_OF_RUN: u64 = 4;
/// Of this many new tasks, at most one may have ended.
const NEW_FOR_EACH_END: u64 = 20;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let futures = || {
        case.snapshot.analyses.tasks.futures.iter().filter(|future| future.pid == case.process.pid)
    };
    // Each open connection has a task or two, of which only one need wait for the socket.
    let connections =
        futures().filter(|future| has_sockets(future)).map(|future| gain(&future.growth)).max();
    let is_leak = |future: &&FutureRow| {
        let growth = &future.growth;
        let span = growth.last_rise.saturating_sub(growth.first_rise);
        let is_steady = growth.rises >= MIN_RISES
            && span >= MIN_RISE_TIME.max(case.process.duration_ns / PARTS_OF_RUN);
        // A task whose deadline lies past the end of the trace has merely not ended yet. Those that
        // were examined stand for the rest.
        let without_timeout = total(future.waiting.iter().map(open_ended));
        let leaked = gain(growth).saturating_mul(without_timeout) / examined(future).max(1);
        is_steady
            && leaked >= MIN_GAIN.max(growth.ended.saturating_mul(NEW_FOR_EACH_END))
            && leaked / 2 > connections.unwrap_or(0)
            && without_timeout >= MIN_GAIN / 2
    };
    futures().filter(is_leak).map(|future| finding(case, future)).collect()
}

fn gain(growth: &Growth) -> u64 {
    growth.peak.saturating_sub(growth.from)
}

/// How many are known to wait with no deadline that would end them.
fn open_ended(group: &WaitGroup) -> u64 {
    if group.is_examined { group.tasks - group.with_timeout } else { 0 }
}

fn has_sockets(future: &FutureRow) -> bool {
    let on_sockets =
        total(future.waiting.iter().filter(|group| group.has_socket).map(|group| group.tasks));
    on_sockets > examined(future) / 2
}

/// How many are known to wait for something. The rest may be waiting for sockets.
fn examined(future: &FutureRow) -> u64 {
    total(future.waiting.iter().filter(|group| group.is_examined).map(|group| group.tasks))
}

fn finding(case: &Case<'_>, future: &FutureRow) -> Finding {
    let growth = &future.growth;
    let message = format!(
        "tasks of {} pile up: from {} to {} by {}, and {} of them ended",
        future.title(),
        growth.from,
        growth.peak,
        Span(growth.last_rise),
        growth.ended
    );
    let groups = || future.waiting.iter().filter(|group| open_ended(group) > 0);
    let mut evidence = Vec::new();
    for group in groups().take(3) {
        let site =
            group.awaits.first().map_or(String::new(), |frame| format!(" in {}", frame.text));
        evidence.push(format!("{} waiting for: {}{site}", Count(group.tasks, "task"), group.on));
    }
    evidence.extend(future.spawned_at.iter().map(|site| format!("spawned in {site}")));
    let remedy = "give the wait a timeout, close the channel, or abort the task when its owner goes, as a JoinSet does; if they are meant to live this long, trace for longer than that";
    Finding {
        tasks: future.ids.clone(),
        evidence,
        stack: groups().next().map(|group| group.awaits.to_vec()).unwrap_or_default(),
        ts: Some(growth.last_rise),
        ..case.finding(Kind::TaskLeak, message, remedy)
    }
}
