//! The profile with its times, so that the flame graph can follow the timeline. It is kept within a
//! budget by adding up the samples of one stack that lie close together.

use std::cmp::Reverse;

use tracer_analysis::model::{Activity, Spent, Who};
use tracer_record::{Nanos, TaskId};

use super::stacks::NodeId;
use crate::timeline::LaneId;

const MAX_SAMPLES: usize = 120_000;
const MIN_RESOLUTION: Nanos = 10_000_000;

#[derive(Default)]
pub struct Samples {
    pub all: Vec<Sample>,
    /// The time within which samples are merged, or `None` while none has been.
    pub resolution: Option<Nanos>,
    /// Whether some samples had no room even after merging.
    pub has_dropped: bool,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub source: Source,
    pub start: Nanos,
    pub end: Nanos,
    pub amount: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub lane: LaneId,
    pub task: Option<TaskId>,
    pub stack: NodeId,
    /// An index into `WEIGHTS` in `web/data.js`.
    pub weight: u8,
}

impl Samples {
    /// `stack` is asked for only if the sample is of a kind that the page shows.
    pub fn add(
        &mut self,
        who: &Who,
        ts: Nanos,
        spent: Spent,
        stack: impl FnOnce() -> Option<NodeId>,
    ) {
        let Spent { activity, amount } = spent;
        let (weight, start) = match activity {
            _ if activity.is_on_cpu() => (0, ts.saturating_sub(amount)),
            Activity::Blocked(_) => (1, ts.saturating_sub(amount)),
            Activity::Growth => (2, ts),
            _ => return,
        };
        match stack() {
            Some(stack) => {
                let source = Source { lane: LaneId::of(who), task: who.task_id(), stack, weight };
                self.push(Sample { source, start, end: ts, amount });
            }
            None => self.has_dropped = true,
        }
    }

    fn push(&mut self, sample: Sample) {
        self.all.push(sample);
        if self.all.len() <= MAX_SAMPLES {
            return;
        }
        let room = MAX_SAMPLES / 4 * 3;
        self.all.sort_unstable_by_key(|sample| (sample.source, sample.end));
        let mut resolution = self.resolution.unwrap_or(MIN_RESOLUTION);
        self.merge(resolution);
        while self.all.len() > room && resolution < sample.end {
            resolution = resolution.saturating_mul(2);
            self.merge(resolution);
        }
        self.resolution = Some(resolution);
        if self.all.len() > room {
            self.all.sort_by_key(|sample| Reverse(sample.amount));
            self.all.truncate(room);
            self.has_dropped = true;
        }
    }

    fn merge(&mut self, resolution: Nanos) {
        self.all.dedup_by(|next, kept| {
            let fits = next.source == kept.source && next.end / resolution == kept.end / resolution;
            if fits {
                kept.start = kept.start.min(next.start);
                kept.end = next.end;
                kept.amount = kept.amount.saturating_add(next.amount);
            }
            fits
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_budget_each_stack_keeps_its_weight() {
        let mut samples = Samples::default();
        for at in 0..3 * MAX_SAMPLES as u64 {
            let source = Source { lane: LaneId(1), task: None, stack: at as u32 % 3, weight: 0 };
            let end = (at + 1) * 1_000_000;
            samples.push(Sample { source, start: end - 1000, end, amount: 1000 });
        }
        assert!(samples.all.len() <= MAX_SAMPLES && !samples.has_dropped);
        let of_one = samples.all.iter().filter(|sample| sample.source.stack == 1);
        assert_eq!(of_one.map(|sample| sample.amount).sum::<u64>(), MAX_SAMPLES as u64 * 1000);
    }
}
