//! Tells a level that keeps rising from one that has warmed up, or that comes and goes.
//!
//! The past is kept as a few dozen buckets, which double in width as time goes on. What counts is
//! the floor: for each moment, the lowest that the level has been since. Memory that is used and
//! given back leaves the floor flat, and so does a cache once it is full. A leak raises it in every
//! quarter of the run. The first quarter is left out, since everything warms up.
//!
//! A hash table that leaks grows in steps instead, each twice as large and twice as late as the one
//! before. So a floor that gains twice as much whenever the run doubles in length is rising too, as is
//! one that does so in every quarter.
//!
//! A program often drops all that it has just before it exits. So the run is taken to end at the
//! last peak, if that is late enough.

use tracer_record::Nanos;

use super::snapshot::Rise;

const BUCKETS: u64 = 64;
const FIRST_WIDTH: Nanos = 2_000_000;
/// Each of the three quarters must have at least one part in this many of their gain.
const SMALLEST_PART: u64 = 6;

#[derive(Clone, Default)]
pub struct Trend {
    origin: Nanos,
    width: Nanos,
    buckets: Vec<Bucket>,
}

#[derive(Clone, Copy)]
struct Bucket {
    low: u64,
    high: u64,
    last: u64,
}

impl Bucket {
    fn flat(level: u64) -> Self {
        Self { low: level, high: level, last: level }
    }

    fn then(self, next: Self) -> Self {
        Self { low: self.low.min(next.low), high: self.high.max(next.high), last: next.last }
    }
}

impl Trend {
    pub fn level(&self) -> u64 {
        self.buckets.last().map_or(0, |bucket| bucket.last)
    }

    pub fn set(&mut self, ts: Nanos, level: u64) {
        if self.buckets.is_empty() {
            *self = Self { origin: ts, width: FIRST_WIDTH, buckets: vec![Bucket::flat(level)] };
        }
        while self.index(ts) >= BUCKETS {
            self.buckets =
                self.buckets.chunks(2).map(|pair| pair[0].then(pair[pair.len() - 1])).collect();
            self.width *= 2;
        }
        let count = self.buckets.len().max(self.index(ts) as usize + 1);
        self.buckets.resize(count, Bucket::flat(self.level()));
        self.buckets[count - 1] = self.buckets[count - 1].then(Bucket::flat(level));
    }

    fn index(&self, ts: Nanos) -> u64 {
        ts.saturating_sub(self.origin) / self.width
    }

    /// The highest level from about one time to about another. It was zero before it was first set.
    pub fn highest(&self, from: Nanos, to: Nanos) -> u64 {
        if self.buckets.is_empty() || to < self.origin {
            return 0;
        }
        let within =
            self.buckets.iter().take(self.index(to) as usize + 1).skip(self.index(from) as usize);
        within.map(|bucket| bucket.high).max().unwrap_or(self.level())
    }

    /// `None` unless it has risen steadily until about `now`.
    pub fn rise(&self, now: Nanos) -> Option<Rise> {
        let mut whole = self.clone();
        whole.set(now, self.level());
        let Self { origin, width, buckets } = whole;

        let peak = buckets.iter().map(|bucket| bucket.high).max()?;
        let near_peak = peak - (peak - buckets[0].low) / 10;
        let last_peak = buckets.iter().rposition(|bucket| bucket.high >= near_peak)?;
        let (end, floors) = [last_peak, buckets.len() - 1].into_iter().find_map(|end| {
            let floors = Floors { buckets: &buckets[..end], top: buckets[end].high };
            (end >= buckets.len() * 5 / 6
                && (floors.rise_evenly() || floors.rise_by_doubling() || floors.rise_ever_faster()))
            .then_some((end, floors))
        })?;
        let time_of =
            |index: usize| origin.saturating_add(width.saturating_mul(index as u64)).min(now);
        Some(Rise {
            start: buckets[0].low,
            from: floors.at(2),
            to: floors.top,
            began: time_of(end / 4),
            ended: time_of(end),
        })
    }
}

/// A run that ends at the level `top`.
struct Floors<'a> {
    buckets: &'a [Bucket],
    top: u64,
}

impl Floors<'_> {
    fn at(&self, eighths: usize) -> u64 {
        self.buckets[self.buckets.len() * eighths / 8..]
            .iter()
            .map(|bucket| bucket.low)
            .fold(self.top, u64::min)
    }

    fn gain(&self, from: usize, to: usize) -> u64 {
        self.at(to) - self.at(from)
    }

    fn rise_evenly(&self) -> bool {
        let least = (self.gain(2, 8) / SMALLEST_PART).max(1);
        [2, 4, 6].into_iter().all(|from| self.gain(from, from + 2) >= least)
    }

    fn rise_ever_faster(&self) -> bool {
        let gains = [2, 4, 6].map(|from| self.gain(from, from + 2));
        gains[0] >= (self.gain(2, 8) / 50).max(1)
            && gains.array_windows().all(|[before, after]| after / 2 >= *before)
    }

    fn rise_by_doubling(&self) -> bool {
        let gains = [1, 2, 4].map(|from| self.gain(from, 2 * from) as f64);
        gains.array_windows().all(|[before, after]| (1.75..=2.5).contains(&(after / before)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `level` is given each of a thousand steps.
    fn rise(step: Nanos, level: impl Fn(u64) -> u64) -> Option<Rise> {
        let mut trend = Trend::default();
        for index in 0..1000 {
            trend.set(index * step, level(index));
        }
        trend.rise(1000 * step)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_leak_shows_through_warm_up_and_churn(step in 100_000..1_000_000_000u64, warm in 0..100_000u64, churn in 0..500u64) {
            let rise = rise(step, |at| at * 10 + warm.min(at * warm / 100) + churn * (at % 7) / 7).unwrap();
            prop_assert!((7000..8700).contains(&rise.gain()), "{rise:?}");
        }

        #[test]
        fn a_level_that_settles_or_comes_and_goes_is_no_rise(step in 100_000..1_000_000_000u64, full in 1..750u64, cycle in 2..450u64) {
            prop_assert!(rise(step, |at| at.min(full) * 10).is_none());
            prop_assert!(rise(step, |at| at % cycle * 10).is_none());
        }
    }

    #[test]
    fn a_table_that_keeps_doubling_is_rising_and_one_that_has_stopped_is_not() {
        let table = |entries: u64| (entries * 100 / 66).next_power_of_two() * 1000;
        assert!(rise(1_000_000, table).is_some());
        assert!(rise(1_000_000, |at| table(at.min(400))).is_none());
    }

    #[test]
    fn what_feeds_on_itself_is_rising_and_one_late_step_is_not() {
        assert!(rise(1_000_000, |at| 1.005f64.powi(at as i32) as u64 * 1000).is_some());
        assert!(rise(1_000_000, |at| at + if at > 800 { 1_000_000 } else { 0 }).is_none());
    }

    #[test]
    fn what_is_dropped_at_the_very_end_has_leaked_all_the_same() {
        assert!(rise(1_000_000, |at| if at < 950 { at } else { 0 }).is_some());
        assert!(rise(1_000_000, |at| if at < 500 { at } else { 0 }).is_none());
    }
}
