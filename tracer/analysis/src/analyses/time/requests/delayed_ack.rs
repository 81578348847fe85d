//! A message is written in pieces, and Nagle's algorithm holds the last one back until a delayed ACK comes.

use std::ops::RangeInclusive;

use tracer_record::Pid;

use super::DelayedAcks;
use super::connection::Writes;
use crate::findings::prelude::*;
use crate::model::blame::Blame;
use crate::model::descriptors::Endpoint;

pub const RULE: Rule = Rule {
    name: "delayed-ack",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Function,
    needs: &[Need::RUNS_OF_CALLS],
    explains: &[(Link::SameProcess, &[Kind::SmallIo])],
    describe: || {
        format!(
            "After {MIN_DELAYED} messages in several writes, and half of all such, the other side is silent for 40 ms. Not with `TCP_NODELAY`"
        )
    },
    find,
};

/// Linux delays an ACK by 40 ms, rounded up to its next tick or two.
const ACK_DELAY: RangeInclusive<Nanos> = 39 * MILLISECOND..=50 * MILLISECOND;
/// Writes that are further apart leave no time for the wait.
const ONE_MESSAGE: Nanos = 20 * MILLISECOND;
const MIN_DELAYED: u64 = 5;

#[derive(Default)]
pub struct SplitTurns {
    turns: u64,
    delayed: u64,
    time: Nanos,
    writers: Blame,
}

impl SplitTurns {
    /// The other side has next spoken at `reply`.
    pub(super) fn add(&mut self, writes: &Writes, reply: Nanos) {
        self.turns += 1;
        if ACK_DELAY.contains(&reply.saturating_sub(writes.first))
            && writes.last.saturating_sub(writes.first) < ONE_MESSAGE
        {
            self.delayed += 1;
            self.time = self.time.saturating_add(reply.saturating_sub(writes.last));
            writes.stack.iter().for_each(|stack| self.writers.add(stack, 1));
        }
    }

    pub(super) fn describe(&self, pid: Pid, other_end: &Endpoint) -> DelayedAcks {
        DelayedAcks {
            pid,
            other_end: other_end.to_string(),
            is_serving: other_end.is_serving(),
            turns: self.turns,
            delayed: if other_end.is_tcp() { self.delayed } else { 0 },
            time_ns: self.time,
            culprit: self.writers.first(),
        }
    }
}

fn find(case: &Case<'_>) -> Vec<Finding> {
    let matters = |it: &&DelayedAcks| {
        it.pid == case.process.pid && it.delayed >= MIN_DELAYED && 2 * it.delayed >= it.turns
    };
    let finding = |it: &DelayedAcks| {
        let what = if it.is_serving { "answer" } else { "request" };
        let message = format!(
            "{} on {} were written in pieces, and each stalled for {}",
            Count(it.delayed, what),
            it.other_end,
            Span(it.time_ns / it.delayed)
        );
        let evidence = vec![
            "the kernel holds a small write back until the one before is acknowledged, and the other side puts that off for 40 ms".into(),
        ];
        let remedy = "call set_nodelay(true) on the connection, or send each message in one write";
        let finding = Finding {
            evidence,
            cost_ns: Some(it.time_ns),
            ..case.finding(Kind::DelayedAck, message, remedy)
        };
        finding.blaming(it.culprit.as_ref())
    };
    case.snapshot.analyses.time.requests.delayed_acks.iter().filter(matters).map(finding).collect()
}
