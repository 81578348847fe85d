//! Decides which calls and sleeps get a stack, so that stacks stay affordable at any rate.
//!
//! While they are few, all do. When too many have been taken lately, the odds are halved, and each
//! one that is taken stands for that many more. A longer call has better odds, up to certainty.
//!
//! For example, at odds of 1 in 64 a call of 1 us is taken once in 64 times with a weight of 64, one
//! of 128 us once in 4 times with a weight of 4, and one of 1 ms always. A weight is fixed before the
//! draw, so the weighted sum of any figure is right on average.

use crate::plan::Plan;

/// About 500 stacks a second.
const WINDOW: u64 = 32_000_000;
const ALLOWANCE: u32 = 16;
/// A call that is this long has the same odds as a shorter one. One that is twice as long has twice.
const SHORT_CALL: u64 = 8_000;
/// This keeps a call of 66 ms certain to be taken.
const MOST_HALVINGS: u32 = 13;

/// A thread that has slept this long has its stack read from outside, since it may never wake.
pub const LONG_SLEEP: u64 = 100_000_000;
/// The most of a stack that a sample has.
pub const SAMPLE_STACK: u32 = 64 * 1024;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    window_began: u64,
    taken: u32,
    halvings: u32,
}

/// Ordinary calls, notable ones and spawns each have a budget, so that a flood of one hides no other.
/// Spawns are apart since each comes with several mappings, and often just after the loader's.
pub const CALL_BUDGETS: u32 = 3;

/// Which of the [`CALL_BUDGETS`] a call is drawn from.
#[inline(always)]
pub fn budget_of(plan: &Plan) -> u32 {
    if plan.has(Plan::SPAWNS) { 2 } else { plan.has(Plan::NOTABLE).into() }
}

/// What a call counts as having lasted. A large mapping matters as a long call does, a byte for a nanosecond.
#[inline(always)]
pub fn importance(plan: &Plan, duration: u64, second_argument: u64) -> u64 {
    if plan.has(Plan::SIZED) { duration.max(second_argument) } else { duration }
}

impl Budget {
    /// The weight of the sample, if one is to be taken of something that has lasted `duration`.
    #[inline(always)]
    pub fn draw(&mut self, now: u64, duration: u64, random: impl FnOnce() -> u32) -> Option<u32> {
        self.adjust(now);
        let odds = 1u64 << self.halvings.min(MOST_HALVINGS);
        let weight =
            if duration <= SHORT_CALL { odds } else { (odds * SHORT_CALL / duration).max(1) }
                as u32;
        if weight > 1 && !random().is_multiple_of(weight) {
            return None;
        }
        self.taken += 1;
        Some(weight)
    }

    #[inline(always)]
    fn adjust(&mut self, now: u64) {
        let age = now.wrapping_sub(self.window_began);
        if age < WINDOW && self.taken < ALLOWANCE {
            return;
        }
        if age < WINDOW {
            self.halvings = (self.halvings + 1).min(MOST_HALVINGS);
        } else if age > 8 * WINDOW {
            self.halvings = 0;
        } else if self.taken < ALLOWANCE / 3 {
            self.halvings = self.halvings.saturating_sub(1);
        }
        self.window_began = now;
        self.taken = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_thinned_and_its_weighted_sums_stay_true() {
        let (mut budget, mut now, mut seed) = (Budget::default(), 0, 1u64);
        let (mut taken, mut calls, mut time, mut long_ones) = (0, 0, 0, 0);
        for index in 0..4_000_000u64 {
            let duration = match index % 400_000 {
                0 => LONG_SLEEP,
                rest if rest % 100 == 0 => 200_000,
                _ => 1_000,
            };
            now += duration;
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            if let Some(weight) = budget.draw(now, duration, || (seed >> 32) as u32) {
                taken += 1;
                calls += u64::from(weight);
                time += u64::from(weight) * duration;
                long_ones += u64::from(duration == LONG_SLEEP && weight == 1);
            }
        }
        assert_eq!(long_ones, 10);
        assert!(taken < 600 * now / 1_000_000_000, "{taken} in {now}");
        assert!(
            calls.abs_diff(4_000_000) < 300_000 && time.abs_diff(now) < now / 20,
            "{calls} {time} {now}"
        );
    }
}
