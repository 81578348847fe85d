//! How many of the calls that were not seen are of some sort, going by the latest that were.
//!
//! Where calls are folded or come in bursts, only short runs of them are seen. Those show what the calls
//! are like. The kernel's totals, or the timer's samples, show how many there are.

use tracer_record::Nanos;

/// About this many of the latest calls count.
const WINDOW: u64 = 256;

#[derive(Clone, Copy, Default)]
pub struct RecentShare {
    seen: u64,
    matching: u64,
}

impl RecentShare {
    #[inline]
    pub fn see(&mut self) {
        self.seen += 1;
        if self.seen >= 2 * WINDOW {
            (self.seen, self.matching) = (self.seen / 2, self.matching / 2);
        }
    }

    /// So many of the latest calls have turned out to be of the sort.
    #[inline]
    pub fn count(&mut self, calls: u64) {
        self.matching = (self.matching + calls).min(self.seen);
    }

    pub fn is_most(self) -> bool {
        2 * self.matching > self.seen
    }

    pub fn of(self, amount: u64) -> u64 {
        amount.saturating_mul(self.matching) / self.seen.max(1)
    }
}

/// How many calls `time` stands for, if `calls` like them have taken `took`.
pub fn calls_in(time: Nanos, calls: u64, took: Nanos) -> u64 {
    (u128::from(time) * u128::from(calls) / u128::from(took.max(1))).try_into().unwrap_or(u64::MAX)
}
