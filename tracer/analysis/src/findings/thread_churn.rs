//! Many threads that each live for a moment.

use tracer_record::units::Span;

use super::{Case, Finding, MILLISECOND, Rule, When};

pub const RULE: Rule = Rule { find, when: When::Always };

const FEWEST: u64 = 200;
const SLOWEST_RATE: u64 = 100;
const LONGEST_LIFE: u64 = 20 * MILLISECOND;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let process = case.process;
    let (Some(life), Some(rate)) = (&process.thread_lifetime, process.spawns_per_second) else {
        return Vec::new();
    };
    if life.count < FEWEST || rate < SLOWEST_RATE || life.p50_ns > LONGEST_LIFE {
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
            ..case.finding("thread-churn", message, "keep a pool of threads, and send it the work")
        }
        .blaming(case.process.conduct.origins.spawns.as_ref()),
    ]
}
