//! The process keeps starting threads, which then sleep and never end.

use tracer_record::Sysno;
use tracer_syscall::nr;

use crate::findings::prelude::*;
use crate::model::snapshot::{Rise, ThreadSnapshot};

pub const RULE: Rule = Rule {
    name: "thread-leak",
    severity: Severity::Fault,
    impact: Impact::Grows,
    one_for_each: Culprits::Process,
    needs: &[Need::NO_LOSS, Need::LONG_RUN],
    explains: &[(
        Link::SameProcess,
        &[
            Kind::ThreadLimit,
            Kind::MemoryGrowth,
            Kind::DescriptorLeak,
            Kind::ArenaGrowth,
            Kind::UnnamedThreads,
        ],
    )],
    describe: || {
        format!(
            "Threads rise by {MIN_GAIN} over {}, and stay asleep. Not while they read from clients, nor as a pool is filled",
            Span(MIN_RISE_TIME)
        )
    },
    find,
};

const MIN_GAIN: u64 = 32;
const MIN_RISE_TIME: u64 = 150 * MILLISECOND;
/// A pool is being filled where this share of the spawns follow each other with no work between.
const POOL_PERCENT: u64 = 75;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let leak = &case.process.analyses.spawns.threads;
    let matters = |rise: &Rise| rise.gain() >= MIN_GAIN && rise.time() >= MIN_RISE_TIME;
    let Some(rise) = leak.rise.filter(matters) else { return Vec::new() };
    // A pool's threads are let go together at the end, just as leaked ones may be. So where they were
    // started as a pool's are, only those count that have never ended by themselves.
    let is_pool =
        percent(case.process.analyses.spawns.back_to_back, case.process.spawns) >= POOL_PERCENT;
    let left: Vec<_> = case
        .threads
        .iter()
        .filter(|thread| thread.began_ns >= rise.began && is_left_over(thread, rise))
        .filter(|thread| !is_pool || thread.is_present())
        .collect();
    if (left.len() as u64) < rise.gain() / 2 {
        return Vec::new();
    }

    let message = format!(
        "threads pile up by {} a second, from {} to {}",
        rise.per_second(),
        rise.start,
        rise.to
    );
    let typical = left[left.len() / 2];
    let mut evidence = vec![format!(
        "{} of the last {} stayed to the end, asleep",
        Count(left.len() as u64, "thread"),
        Span(rise.time())
    )];
    evidence.extend(sleeps_on(typical).map(|(on, _)| {
        let site = typical
            .latest_stack
            .first()
            .map_or(String::new(), |frame| format!(" in {}", frame.text));
        format!("{} is one, and waits on {on}{site}", typical.label())
    }));
    let nearest = case.process.limits.as_ref().and_then(|limits| limits.limits.first());
    evidence.extend(nearest.map(|limit| {
        format!(
            "at this rate {} is reached in {}",
            limit.name,
            Span(rise.time_for(limit.more_threads))
        )
    }));
    let remedy =
        "give each thread a way to end, such as a channel whose sender is dropped, or use a pool";
    let finding = Finding {
        tids: left.iter().map(|thread| thread.tid).collect(),
        evidence,
        ts: Some(rise.ended),
        ..case.finding(Kind::ThreadLeak, message, remedy)
    };
    vec![finding.blaming(leak.culprit.as_ref())]
}

/// Dropping a channel's senders at the end of `main` wakes the threads that have leaked, and some
/// get to end before the process does. A thread that waits on a socket may be serving a client.
fn is_left_over(thread: &ThreadSnapshot, rise: Rise) -> bool {
    let is_mostly_asleep = thread
        .running_ns
        .zip(thread.blocked_ns)
        .is_none_or(|(running, blocked)| running <= blocked / 4);
    thread.ended_ns.is_none_or(|ended| ended >= rise.ended)
        && is_mostly_asleep
        && sleeps_on(thread).is_some_and(|(_, call)| !call.is_some_and(is_for_a_peer))
}

fn is_for_a_peer(call: Sysno) -> bool {
    use nr::*;
    matches!(call, READ | READV | RECVFROM | RECVMSG | RECVMMSG | POLL | PPOLL)
}

/// What the thread waits for now, or else has waited for longest: in words, and the call.
fn sleeps_on(thread: &ThreadSnapshot) -> Option<(&str, Option<Sysno>)> {
    let longest = thread.blocked_on.first().map(|blocked| (blocked.on.as_str(), blocked.call));
    thread.wait.as_ref().map(|wait| (wait.on.as_str(), wait.call)).or(longest)
}
