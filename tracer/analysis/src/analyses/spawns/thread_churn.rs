//! Many threads that each live for a moment.

use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "thread-churn",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Process,
    needs: &[],
    explains: &[(Link::SameProcess, &[Kind::PageFaults, Kind::ArenaGrowth, Kind::UnnamedThreads])],
    describe: || {
        format!(
            "{MIN_THREADS} threads, {MIN_PER_SECOND} a second, half of which live under {}",
            Span(MAX_LIFETIME)
        )
    },
    find,
};

const MIN_THREADS: u64 = 200;
const MIN_PER_SECOND: u64 = 100;
const MAX_LIFETIME: u64 = 20 * MILLISECOND;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let process = case.process;
    let (Some(life), Some(rate)) = (&process.thread_lifetime, process.spawns_per_second) else {
        return Vec::new();
    };
    if life.count < MIN_THREADS || rate < MIN_PER_SECOND || life.p50_ns > MAX_LIFETIME {
        return Vec::new();
    }
    let message = format!(
        "{} threads were spawned, {rate} a second, and half of them lived under {}",
        process.spawns,
        Span(life.p50_ns)
    );
    let cost = case
        .snapshot
        .scheduler
        .spawn_latency
        .as_ref()
        .map_or(0, |latency| latency.p50_ns.saturating_mul(process.spawns));
    let latency = case.snapshot.scheduler.spawn_latency.iter();
    let latency = latency.map(|latency| {
        format!(
            "from clone to first run p50 {}, p99 {}",
            Span(latency.p50_ns),
            Span(latency.p99_ns)
        )
    });
    let evidence =
        latency.chain([format!("{} of them got a cached stack", process.reused_stacks)]).collect();
    vec![
        Finding {
            evidence,
            cost_ns: Some(cost),
            ..case.finding(
                Kind::ThreadChurn,
                message,
                "keep a pool of threads, and send it the work",
            )
        }
        .blaming(case.process.analyses.spawns.spawner.as_ref()),
    ]
}
