//! Threads burn CPU time asking again and again whether there is anything to do.

use tracer_syscall::{self as syscall, Outcome, nr};

use crate::analyses::tasks::FutureRow;
use crate::findings::prelude::*;
use crate::model::is_epoll_wait;
use crate::model::snapshot::Culprit;

pub const RULE: Rule = Rule {
    name: "spinning",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Process,
    needs: &[Need::RUNS_OF_CALLS],
    explains: &[
        (Link::SameProcess, &[Kind::Oversubscription]),
        (Link::SameFunction, &[Kind::LongPoll, Kind::OnCpu]),
    ],
    describe: || {
        format!(
            "Yields, empty polls or failing calls in a row take {}, {MIN_PERCENT_OF_CPU_TIME}% of the CPU time ({MIN_PERCENT_IN_POLLS}% for polls) and {MIN_PERCENT_OF_RUN}% of the run",
            Span(MIN_TIME)
        )
    },
    find,
};

/// Spinning counts from 50 ms, or from 20,000 calls however fast they are.
const MIN_TIME: u64 = 50 * MILLISECOND;
const MANY_CALLS: u64 = 20_000;
const MIN_PERCENT_OF_CPU_TIME: u64 = 25;
/// A runtime that polls in a loop also keeps waking its other workers, which takes as much again.
const MIN_PERCENT_IN_POLLS: u64 = MIN_PERCENT_OF_CPU_TIME / 2;
const MIN_PERCENT_OF_RUN: u64 = 5;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let rows = &case.process.analyses.io.spins;
    let Some(worst) = rows.first() else { return Vec::new() };
    let time = total(rows.iter().map(|row| row.time_ns));
    let share = percent(time, case.cpu_time().max(time));
    let is_poll = syscall::descriptors::is_poll(worst.call);
    let matters = (time >= MIN_TIME || worst.calls >= MANY_CALLS)
        && share >= if is_poll { MIN_PERCENT_IN_POLLS } else { MIN_PERCENT_OF_CPU_TIME }
        && percent(time, case.process.duration_ns) >= MIN_PERCENT_OF_RUN;
    if !matters {
        return Vec::new();
    }

    let on = worst.endpoint.as_ref().map_or(String::new(), |endpoint| format!(" on {endpoint}"));
    let (what, mut remedy) = match syscall::outcome(worst.last_result) {
        _ if worst.call == nr::SCHED_YIELD => {
            (String::new(), "sleep until there is work: on a channel, a Condvar or thread::park")
        }
        Outcome::Error(libc::EAGAIN) => (
            format!("{on} that failed with EAGAIN"),
            "make it blocking, or wait in poll or epoll until it is ready",
        ),
        Outcome::Error(errno) => (
            format!("{on} that failed with {}", syscall::errno_name(errno)),
            "wait for the change that would let it succeed, or sleep between tries",
        ),
        _ if worst.endpoint.is_some() => (
            format!("{on} at its end"),
            "a read of 0 bytes means that no more will come, so leave the loop",
        ),
        _ => (" that found nothing".into(), "let the call wait: give it a timeout, or none at all"),
    };
    let mut message = format!(
        "spinning takes {}, {share}% of the CPU time: {} of {}{what}",
        Span(time),
        Count(worst.calls, "call"),
        syscall::name(worst.call)
    );

    // A runtime or a pool spins in its own code, because of the work that the program gives it.
    let mut culprit = worst.culprit.as_ref();
    let mut evidence = Vec::new();
    let library = culprit.filter(|culprit| !culprit.is_own);
    if library.is_some()
        && is_epoll_wait(worst.call)
        && let Some(future) = busiest_future(case)
    {
        message += &format!(", for tasks of {}", future.title());
        evidence.push("an async runtime polls like this while a task is always ready, and those have had most CPU time".into());
        remedy = "await what the task is waiting for, such as a Notify or a channel, rather than yielding in a loop";
        culprit = None;
    } else if let Some((library, giver)) = library.zip(giver_of_work(case)) {
        evidence.push(format!(
            "the threads spin in {}, for more work from {}",
            library.name, giver.name
        ));
        remedy =
            "give the pool fewer and larger pieces of work, or do small ones on the calling thread";
        culprit = Some(giver);
    }
    let finding = Finding {
        tids: case.busy_threads(),
        evidence,
        cost_ns: Some(time),
        ..case.finding(Kind::Spinning, message, remedy)
    };
    vec![finding.blaming(culprit)]
}

/// A pool that never gets to sleep is woken by nobody, and then its work shows whose it is.
fn giver_of_work<'a>(case: &Case<'a>) -> Option<&'a Culprit> {
    let analyses = &case.process.analyses;
    analyses.spawns.waker.as_ref().or(analyses.hot_code.hottest_own.as_ref().map(|(it, _)| it))
}

fn busiest_future<'a>(case: &Case<'a>) -> Option<&'a FutureRow> {
    let futures = case
        .snapshot
        .analyses
        .tasks
        .futures
        .iter()
        .filter(|future| future.pid == case.process.pid && !future.blocking);
    futures
        .filter(|future| future.figures.cpu_ns > Some(0))
        .max_by_key(|future| future.figures.cpu_ns)
}
