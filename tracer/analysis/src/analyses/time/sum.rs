//! A stretch of a path, added up by step.
//!
//! Times are exact, and stacks are samples. So the time of each step is shared out among the stacks that
//! were drawn from it, and CPU time among the timer's samples. The steps then add up to the whole stretch.

use std::cmp::Reverse;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;

use super::path::{CpuSample, Party, Piece, Spent};
use super::step::{On, Step, Wait};
use super::{Doing, Leg, StepRow};
use crate::analyses::prelude::*;

/// Past this many, a new step loses its object, and a new stack is left out.
const MAX_STEPS: usize = 512;
const MAX_STACKS: usize = 1024;
const MAX_LEGS: usize = 256;
/// A briefer step begins no leg of its own.
const MIN_STAY: Nanos = 2_000_000;
/// A function of a program that the command has started is listed apart if it has this share of the time.
const MIN_PERCENT_IN_OTHERS: u64 = 5;

#[derive(Clone, Default)]
pub struct Sum {
    pub from: Nanos,
    pub to: Nanos,
    running: Nanos,
    unseen: Nanos,
    waits: FxHashMap<Step, Amount>,
    /// By each step, and a hash of the place in the code.
    stacks: FxHashMap<(Step, u64), Drawn>,
    /// A wait that is in several pieces counts once.
    latest_wait: Weak<Wait>,
    /// Where there is no room for all, the longest.
    legs: Vec<Stay>,
}

/// What the samples of one place stand for, and one of their stacks.
type Drawn = (Amount, Option<Rc<Backtrace>>);

#[derive(Clone, Copy, Default)]
struct Amount {
    time: Nanos,
    count: u64,
}

/// A time for which the path stays with one thread or task, and mostly with one step.
#[derive(Clone)]
struct Stay {
    from: Nanos,
    to: Nanos,
    by: Party,
    /// The step that wins a running vote by time, a hash of its place, and its lead.
    spent: Spent,
    place: u64,
    lead: Nanos,
}

impl Stay {
    fn of(piece: &Piece) -> Option<Self> {
        let (place, lead) = match &piece.spent {
            Spent::Running(Some(it)) | Spent::Unseen(Some(it)) => {
                (it.stack.function_key().unwrap_or(0), it.time)
            }
            Spent::Waiting(wait) => (wait.place(), piece.to - piece.from),
            Spent::Running(None) | Spent::Unseen(None) | Spent::Sum(_) => (0, 0),
        };
        Some(Self {
            from: piece.from,
            to: piece.to,
            by: piece.by?,
            spent: piece.spent.clone(),
            place,
            lead,
        })
    }

    fn go_on_with(&mut self, next: Self) {
        self.to = next.to;
        if next.place == self.place {
            self.lead = self.lead.saturating_add(next.lead);
        } else if next.lead > self.lead {
            (self.spent, self.place, self.lead) = (next.spent, next.place, next.lead - self.lead);
        } else {
            self.lead -= next.lead;
        }
    }
}

impl Amount {
    fn add(&mut self, time: Nanos, count: u64) {
        (self.time, self.count) =
            (self.time.saturating_add(time), self.count.saturating_add(count));
    }
}

pub fn scaled(value: u64, numerator: u64, denominator: u64) -> u64 {
    let exact = u128::from(value) * u128::from(numerator) / u128::from(denominator.max(1));
    exact.try_into().unwrap_or(u64::MAX)
}

impl Sum {
    pub fn beginning_at(ts: Nanos) -> Self {
        Self { from: ts, to: ts, ..Self::default() }
    }

    pub fn of(piece: Piece) -> Self {
        match piece.spent {
            Spent::Sum(sum) if (sum.from, sum.to) == (piece.from, piece.to) => {
                Rc::unwrap_or_clone(sum)
            }
            _ => {
                let mut sum = Self::beginning_at(piece.from);
                sum.add(&piece);
                sum
            }
        }
    }

    /// `piece` must begin where the sum ends.
    pub fn add(&mut self, piece: &Piece) {
        self.to = piece.to;
        self.add_steps(piece);
        let Spent::Sum(other) = &piece.spent else {
            return Stay::of(piece).into_iter().for_each(|stay| self.add_stay(stay));
        };
        for stay in other.legs.iter().filter(|stay| stay.to > piece.from && stay.from < piece.to) {
            self.add_stay(Stay {
                from: stay.from.max(piece.from),
                to: stay.to.min(piece.to),
                ..stay.clone()
            });
        }
    }

    /// For a sum of pieces from any paths and times, which has a length but no legs.
    pub fn pool(&mut self, piece: &Piece) {
        self.to = self.to.saturating_add(piece.to - piece.from);
        self.add_steps(piece);
    }

    pub fn pool_scaled(&mut self, other: &Self, numerator: u64, denominator: u64) {
        let time = scaled(other.to - other.from, numerator, denominator);
        self.to = self.to.saturating_add(time);
        self.add_part_of(other, time);
    }

    fn add_steps(&mut self, piece: &Piece) {
        let time = piece.to - piece.from;
        match &piece.spent {
            Spent::Running(sample) => {
                self.running += time;
                self.add_sample(sample.as_deref());
            }
            Spent::Unseen(sample) => {
                self.unseen += time;
                self.add_sample(sample.as_deref());
            }
            Spent::Waiting(wait) => self.add_wait(wait, time),
            Spent::Sum(other) => self.add_part_of(other, time),
        }
    }

    fn add_sample(&mut self, sample: Option<&CpuSample>) {
        if let Some(CpuSample { step, stack, time }) = sample.filter(|it| !it.stack.is_bare()) {
            let place = stack.function_key().unwrap_or(0);
            self.add_stack((step.clone(), place), Some(stack), *time, 0);
        }
    }

    fn add_wait(&mut self, wait: &Rc<Wait>, time: Nanos) {
        let is_new = wait.is_countable && self.latest_wait.as_ptr() != Rc::as_ptr(wait);
        self.latest_wait = Rc::downgrade(wait);
        let step = self.add_step(wait.step.borrow().clone(), time, is_new.into());
        if let Some((stack, weight)) = wait.stack.get() {
            let count = if is_new { *weight } else { 0 };
            self.add_stack(
                (step, stack.own_hash()),
                Some(stack),
                time.saturating_mul(*weight),
                count,
            );
        }
    }

    /// Returns the step that it was counted under.
    fn add_step(&mut self, mut step: Step, time: Nanos, count: u64) -> Step {
        if self.waits.len() >= MAX_STEPS && !self.waits.contains_key(&step) {
            step.on = On::Words("others");
        }
        self.waits.entry(step.clone()).or_default().add(time, count);
        step
    }

    fn add_stack(
        &mut self,
        key: (Step, u64),
        stack: Option<&Rc<Backtrace>>,
        time: Nanos,
        count: u64,
    ) {
        let has_room = self.stacks.len() < MAX_STACKS || self.stacks.contains_key(&key);
        let (key, stack) = match key {
            _ if has_room => (key, stack),
            (step, _) if self.stacks.len() < 2 * MAX_STACKS => ((step, 0), None),
            (step, _) => ((Step { on: On::Words("others"), ..step }, 0), None),
        };
        let (amount, _) =
            self.stacks.entry(key).or_insert_with(|| (Amount::default(), stack.cloned()));
        amount.add(time, count);
    }

    fn add_part_of(&mut self, other: &Self, time: Nanos) {
        let share = |value| scaled(value, time, other.to - other.from);
        let mut counted = share(other.running);
        self.running += counted;
        for (step, amount) in &other.waits {
            self.add_step(step.clone(), share(amount.time), share(amount.count));
            counted += share(amount.time);
        }
        self.unseen += time.saturating_sub(counted);
        for (key, (amount, stack)) in &other.stacks {
            self.add_stack(key.clone(), stack.as_ref(), share(amount.time), share(amount.count));
        }
    }

    fn add_stay(&mut self, stay: Stay) {
        let brief = ((self.to - self.from) / MAX_LEGS as u64).max(MIN_STAY);
        let goes_on = |last: &Stay| {
            let is_alike =
                last.place == stay.place || (last.to - last.from).min(stay.to - stay.from) < brief;
            (last.by, last.to) == (stay.by, stay.from) && is_alike
        };
        match self.legs.last_mut().filter(|last| goes_on(last)) {
            Some(last) => last.go_on_with(stay),
            None => self.legs.push(stay),
        }
        if self.legs.len() >= 2 * MAX_LEGS {
            self.legs.select_nth_unstable_by_key(MAX_LEGS, |stay| Reverse(stay.to - stay.from));
            self.legs.truncate(MAX_LEGS);
            self.legs.sort_unstable_by_key(|stay| stay.from);
        }
    }

    /// The largest first.
    pub fn steps(&self) -> Vec<StepRow> {
        let is_cpu = |step: &Step| matches!(step.doing, Doing::Cpu | Doing::Kernel);
        let mut drawn = FxHashMap::<_, Amount>::default();
        for ((step, _), (amount, _)) in &self.stacks {
            drawn
                .entry((!is_cpu(step)).then_some(step))
                .or_default()
                .add(amount.time, amount.count);
        }
        let sampled = drawn.get(&None).map_or(0, |amount| amount.time);
        let cpu = sampled.clamp(self.running, self.running + self.unseen);

        let mut rows = Rows::default();
        let least = scaled(self.to - self.from, MIN_PERCENT_IN_OTHERS, 100);
        for ((step, _), (amount, stack)) in &self.stacks {
            let whole = match is_cpu(step) {
                true => Amount { time: cpu, count: 0 },
                false => self.waits.get(step).copied().unwrap_or_default(),
            };
            let drawn = drawn[&(!is_cpu(step)).then_some(step)];
            let time = scaled(whole.time, amount.time, drawn.time);
            let count = scaled(whole.count, amount.count, drawn.count);
            let is_trifle = matches!(step.on, On::Other(_)) && is_cpu(step) && time < least;
            rows.add(step, stack.as_deref().filter(|_| !is_trifle), time, count);
        }
        for (step, amount) in &self.waits {
            if drawn.get(&Some(step)).is_none_or(|drawn| drawn.time == 0) {
                rows.add(step, None, amount.time, amount.count);
            }
        }
        rows.add(&Step::new(Doing::Cpu, On::Nothing), None, if sampled == 0 { cpu } else { 0 }, 0);
        rows.add(
            &Step::new(Doing::Unknown, On::Nothing),
            None,
            self.running + self.unseen - cpu,
            0,
        );
        rows.ranked()
    }

    /// In order of time.
    pub fn legs(&self) -> Vec<Leg> {
        let leg = |Stay { from, to, by, spent, .. }: &Stay| {
            let row = |step: &Step, stack: Option<&Rc<Backtrace>>| {
                StepRow::new(step, stack.map(|it| &**it), to - from)
            };
            let step = match spent {
                Spent::Running(Some(it)) | Spent::Unseen(Some(it)) => {
                    row(&it.step, Some(&it.stack))
                }
                Spent::Running(None) => row(&Step::new(Doing::Cpu, On::Nothing), None),
                Spent::Waiting(wait) => row(&wait.step.borrow(), wait.backtrace()),
                Spent::Unseen(None) | Spent::Sum(_) => {
                    row(&Step::new(Doing::Unknown, On::Nothing), None)
                }
            };
            Leg { from_ns: *from, to_ns: *to, by: *by, step }
        };
        self.legs.iter().map(leg).collect()
    }
}

/// Those with no stack are merged.
#[derive(Default)]
struct Rows {
    with_stacks: Vec<StepRow>,
    without: FxHashMap<Step, Amount>,
}

impl Rows {
    fn add(&mut self, step: &Step, stack: Option<&Backtrace>, time: Nanos, count: u64) {
        match stack {
            Some(_) => self.with_stacks.push(StepRow::new(step, stack, time).counting(count)),
            None => self.without.entry(step.clone()).or_default().add(time, count),
        }
    }

    fn ranked(self) -> Vec<StepRow> {
        let plain = self
            .without
            .iter()
            .map(|(step, it)| StepRow::new(step, None, it.time).counting(it.count));
        let mut rows: Vec<_> =
            plain.chain(self.with_stacks).filter(|row| row.time_ns > 0).collect();
        rows.sort_by_cached_key(|row| (Reverse(row.time_ns), row.to_string()));
        rows
    }
}
