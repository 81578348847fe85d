//! An endpoint's slowest requests wait for a peer.

use super::{EndpointRow, PeerRow};
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "slow-peer",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Function,
    needs: &[Need::RUNS_OF_CALLS],
    explains: &[],
    describe: || {
        format!(
            "Half of an endpoint's slowest hundredth goes on a peer whose p99 is {} and {TAIL_FACTOR} times its median, or whose median is {}",
            Span(MIN_TAIL),
            Span(SLOW_MEDIAN)
        )
    },
    find,
};

const MIN_TAIL: Nanos = 100 * MILLISECOND;
const TAIL_FACTOR: u64 = 10;
const SLOW_MEDIAN: Nanos = 250 * MILLISECOND;
/// One slow answer may be a cold start.
const MIN_SLOW_ANSWERS: u64 = 3;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let peers = case.snapshot.analyses.time.requests.peers.iter();
    peers
        .filter(|peer| peer.pid == case.process.pid)
        .filter_map(|peer| finding(case, peer))
        .collect()
}

fn finding(case: &Case<'_>, peer: &PeerRow) -> Option<Finding> {
    let latency = peer.latency.as_ref()?;
    let has_tail = latency.p99_ns >= MIN_TAIL && latency.p99_ns / TAIL_FACTOR >= latency.p50_ns;
    let slow = total(latency.buckets.iter().filter(|it| it.below_ns > MIN_TAIL).map(|it| it.count));
    if slow < MIN_SLOW_ANSWERS || !(has_tail || latency.p50_ns >= SLOW_MEDIAN) {
        return None;
    }
    let suffers = |it: &&EndpointRow| {
        let is_slow =
            it.pid == peer.pid && it.latency.as_ref().is_some_and(|it| it.p99_ns >= MIN_TAIL);
        is_slow
            && it
                .slow_step()
                .is_some_and(|(step, share)| step.on.as_ref() == Some(&peer.name) && share >= 0.5)
    };
    let victims: Vec<_> =
        case.snapshot.analyses.time.requests.endpoints.iter().filter(suffers).collect();
    let (first, (step, _)) = victims.first().and_then(|it| Some((it, it.slow_step()?)))?;
    let message = format!(
        "{} answers in {} at the median and {} at p99, and {} waits for it{}",
        peer.name,
        Span(latency.p50_ns),
        Span(latency.p99_ns),
        first.name,
        step.place()
    );
    let line = |it: &&EndpointRow| {
        let (latency, (_, share)) = (it.latency.as_ref()?, it.slow_step()?);
        Some(format!(
            "{} has a p99 of {}, of which {:.0}% is this wait",
            it.name,
            Span(latency.p99_ns),
            100.0 * share
        ))
    };
    let mut evidence: Vec<_> = victims.iter().take(3).filter_map(line).collect();
    if let Some(command) =
        peer.commands.iter().max_by_key(|it| it.latency.p99_ns).filter(|_| peer.commands.len() > 1)
    {
        evidence.push(format!("it is slowest to answer {}", command.name));
    }
    if peer.retransmissions > 0 {
        evidence.push(format!("{} had to be sent again", Count(peer.retransmissions, "packet")));
    }
    let remedy = match has_tail {
        true => {
            "find out why the peer is sometimes slow; meanwhile give the request a timeout, or send a second one"
        }
        false => "make the peer quicker, cache its answers, or ask it while other work goes on",
    };
    let stack = if step.stack.is_empty() { &peer.stack } else { &step.stack };
    Some(Finding {
        evidence,
        stack: stack.clone(),
        cost_ns: Some(latency.sum_ns),
        ..case.finding(Kind::SlowPeer, message, remedy)
    })
}
