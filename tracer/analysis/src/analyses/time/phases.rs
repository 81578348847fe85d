//! How many CPUs the program has used over time, and for what.

use std::cmp::Reverse;

use super::path::CpuSample;
use super::step::{On, Step};
use super::{Doing, Leg, Phase, StepRow};
use crate::analyses::prelude::*;

const FIRST_WIDTH: Nanos = 10_000_000;
const MAX_SLICES: usize = 128;
const FUNCTIONS_PER_SLICE: usize = 12;
/// A shorter phase is merged into its neighbour.
const MIN_PERCENT_OF_RUN: usize = 4;

/// The timer's samples in slices of equal width, which doubles as the trace grows.
pub struct Phases {
    start: Nanos,
    width: Nanos,
    slices: Vec<Slice>,
}

#[derive(Clone, Default)]
struct Slice {
    cpu: Nanos,
    /// The most frequent functions, each with a sample and its time. A new one replaces the rarest.
    functions: Vec<(Rc<CpuSample>, Nanos)>,
}

impl Slice {
    fn count(&mut self, sample: &Rc<CpuSample>, time: Nanos, room: usize) {
        let key = sample.stack.function_key();
        let is_same = |it: &CpuSample| it.stack.function_key() == key && it.step == sample.step;
        if let Some((_, sum)) = self.functions.iter_mut().find(|(known, _)| is_same(known)) {
            *sum = sum.saturating_add(time);
        } else if self.functions.len() < room {
            self.functions.push((sample.clone(), time));
        } else if let Some(rarest) = self.functions.iter_mut().min_by_key(|(_, time)| *time) {
            *rarest = (sample.clone(), time);
        }
    }

    fn merged(slices: &[Self], room: usize) -> Self {
        let mut sum = Self::default();
        for slice in slices {
            sum.cpu = sum.cpu.saturating_add(slice.cpu);
            slice.functions.iter().for_each(|(sample, time)| sum.count(sample, *time, usize::MAX));
        }
        sum.functions.sort_by_key(|(_, time)| Reverse(*time));
        sum.functions.truncate(room);
        sum
    }
}

impl Default for Phases {
    fn default() -> Self {
        Self::beginning_at(0)
    }
}

impl Phases {
    pub fn beginning_at(start: Nanos) -> Self {
        Self { start, width: FIRST_WIDTH, slices: Vec::new() }
    }

    fn reach(&mut self, ts: Nanos) -> &mut Slice {
        while ts.saturating_sub(self.start) / self.width >= MAX_SLICES as u64 {
            self.width *= 2;
            let pairs = self.slices.chunks(2);
            self.slices = pairs.map(|pair| Slice::merged(pair, FUNCTIONS_PER_SLICE)).collect();
        }
        let index = (ts.saturating_sub(self.start) / self.width) as usize;
        self.slices.resize(self.slices.len().max(index + 1), Slice::default());
        &mut self.slices[index]
    }

    pub fn add(&mut self, ts: Nanos, sample: &Rc<CpuSample>) {
        let slice = self.reach(ts);
        slice.cpu = slice.cpu.saturating_add(sample.time);
        slice.count(sample, sample.time, FUNCTIONS_PER_SLICE);
    }

    /// The main step of a phase that hardly computes is taken from the critical path's `legs`.
    pub fn describe(&self, now: Nanos, legs: &[Leg]) -> Vec<Phase> {
        let mut whole = Self { slices: self.slices.clone(), ..*self };
        whole.reach(now);
        let phase = |range: std::ops::Range<usize>| {
            let at = |index: usize| {
                whole.start.saturating_add(whole.width.saturating_mul(index as u64)).min(now)
            };
            let (from_ns, to_ns) = (at(range.start), at(range.end));
            let sum = Slice::merged(&whole.slices[range], 1);
            let parallelism = sum.cpu as f64 / (to_ns - from_ns).max(1) as f64;
            let overlap = |leg: &Leg| leg.to_ns.min(to_ns).saturating_sub(leg.from_ns.max(from_ns));
            let waited =
                legs.iter().max_by_key(|leg| overlap(leg)).filter(|_| level(parallelism) == 0);
            let step = match (waited, sum.functions.first()) {
                (Some(leg), _) => StepRow { time_ns: overlap(leg), ..leg.step.clone() },
                (_, Some((it, time))) => StepRow::new(&it.step, Some(&it.stack), *time),
                _ => StepRow::new(&Step::new(Doing::Unknown, On::Nothing), None, to_ns - from_ns),
            };
            Phase { from_ns, to_ns, parallelism: (parallelism * 100.0).round() / 100.0, step }
        };
        whole.ranges().into_iter().map(phase).filter(|phase| phase.to_ns > phase.from_ns).collect()
    }

    /// Runs of slices at one level. A run that is too short goes to the one before it.
    fn ranges(&self) -> Vec<std::ops::Range<usize>> {
        let least = (self.slices.len() * MIN_PERCENT_OF_RUN / 100).max(2);
        let levels: Vec<_> =
            self.slices.iter().map(|it| level(it.cpu as f64 / self.width as f64)).collect();
        let (mut ranges, mut end) = (Vec::<(std::ops::Range<usize>, Option<u32>)>::new(), 0);
        for run in levels.chunk_by(|one, other| one == other) {
            let level = (run.len() >= least).then_some(run[0]);
            end += run.len();
            match ranges.last_mut() {
                Some((range, last)) if level.is_none() || last.is_none() || *last == level => {
                    (range.end, *last) = (end, last.or(level));
                }
                _ => ranges.push((end - run.len()..end, level)),
            }
        }
        ranges.into_iter().map(|(range, _)| range).collect()
    }
}

/// Zero for waiting, one for serial work, and one more for each doubling.
fn level(parallelism: f64) -> u32 {
    match parallelism {
        ..0.4 => 0,
        _ => 1 + parallelism.log2().round().max(0.0) as u32,
    }
}
