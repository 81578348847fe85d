//! Clients wait for a semaphore's permits, or for a pool's threads, which are all taken.
//!
//! A batch that limits itself with a semaphore queues there on purpose. So only a client's wait counts.

use super::{AwaitRow, Doing, FullPool, Party};
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "pool-exhausted",
    severity: Severity::Fault,
    impact: Impact::Stops,
    one_for_each: Culprits::Function,
    needs: &[],
    explains: &[(
        Link::SameProcess,
        &[Kind::Stuck, Kind::Outage, Kind::Hang, Kind::DescriptorLeak, Kind::TaskLeak],
    )],
    describe: || {
        format!(
            "Clients wait at a semaphore for {} and {MIN_PERCENT_OF_RUN}% of the run, or are not served while all serving threads are in long waits",
            Span(MIN_TIME)
        )
    },
    find,
};

const MIN_TIME: Nanos = 500 * MILLISECOND;
const MIN_PERCENT_OF_RUN: u64 = 50;
const MAX_OCCUPANTS: usize = 3;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let (time, pid) = (&case.snapshot.analyses.time, case.process.pid);
    let is_exhausted = |row: &&AwaitRow| {
        (row.pid, row.step.doing) == (pid, Doing::Semaphore)
            && row.for_clients_ns >= MIN_TIME
            && percent(row.for_clients_ns, case.process.duration_ns) >= MIN_PERCENT_OF_RUN
    };
    let pools = time
        .present
        .full_pools
        .iter()
        .filter(|pool| pool.pid == pid)
        .map(|it| of_threads(case, it));
    pools.chain(time.awaits.iter().filter(is_exhausted).map(|it| of_semaphore(case, it))).collect()
}

fn of_semaphore(case: &Case<'_>, row: &AwaitRow) -> Finding {
    let message = format!(
        "requests have waited {} for a semaphore, {:.1} at a time on average{}",
        Span(row.for_clients_ns),
        row.for_clients_ns as f64 / case.process.duration_ns.max(1) as f64,
        row.step.place()
    );
    let held = total(row.holders.iter().map(|step| step.time_ns));
    let occupants = row.holders.iter().take(MAX_OCCUPANTS);
    let holders = occupants
        .map(|it| format!("its holders spend {}% of their time {it}", percent(it.time_ns, held)));
    let endpoints =
        case.snapshot.analyses.time.requests.endpoints.iter().filter(|it| it.pid == row.pid);
    let victims = endpoints.filter_map(|it| {
        let step = it
            .steps
            .iter()
            .find(|step| step.doing == Doing::Semaphore && step.function == row.step.function)?;
        let latency = it.latency.as_ref()?;
        Some(format!(
            "{} waits {} for it on average, and has a p99 of {}",
            it.name,
            Span(step.time_ns),
            Span(latency.p99_ns)
        ))
    });
    Finding {
        evidence: victims.take(MAX_OCCUPANTS).chain(holders).collect(),
        stack: row.step.stack.clone(),
        cost_ns: Some(row.for_clients_ns),
        ..case.finding(
            Kind::PoolExhausted,
            message,
            "hold each permit for less long, or have more of them",
        )
    }
}

fn of_threads(case: &Case<'_>, pool: &FullPool) -> Finding {
    let FullPool { listener, waiting, occupants, .. } = pool;
    let tids: Vec<_> = occupants.iter().flat_map(|(threads, _)| Party::split(threads).0).collect();
    let (_, first) = &occupants[0];
    let message = format!(
        "all of the {} that serve {listener} are taken, and {} not served: they wait{}",
        Count(tids.len() as u64, "thread"),
        if *waiting == 1 { "a client is".into() } else { format!("{waiting} clients are") },
        first.place()
    );
    let line = |(threads, step): &(Vec<Party>, super::StepRow)| {
        let whom = if step.is_for_clients { ", a client that is silent" } else { "" };
        format!(
            "{}: {} {}{whom}",
            Count(threads.len() as u64, "thread"),
            Span(step.time_ns),
            step.what()
        )
    };
    let remedy = match first.is_for_clients {
        true => "close idle connections after a read timeout, or serve them without a thread each",
        false => "give those waits a timeout, or have more threads",
    };
    Finding {
        tids,
        evidence: occupants.iter().take(MAX_OCCUPANTS).map(line).collect(),
        stack: first.stack.clone(),
        ts: Some(pool.since),
        ..case.finding(Kind::PoolExhausted, message, remedy)
    }
}
