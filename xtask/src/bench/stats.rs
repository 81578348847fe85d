//! A median, and how sure it is.
//!
//! Timings on a shared machine have long tails and no known distribution, so the interval assumes none.
//! Each sample falls below the true median with a chance of one half. The number that do is therefore
//! binomial, which gives the chance that the median lies between any two of them.
//!
//! Of 10 samples, fewer than 2 fall below the median in 11 cases of 1,024, and as often above it. So the
//! second least and the second greatest enclose it 97.9% of the time. The third would reach only 89%.

use std::fmt;

/// The chance of missing the median on each side, for a confidence of at least 95%.
const TAIL: f64 = 0.025;

/// With fewer samples, even the least and the greatest miss the median more often than that.
pub const FEWEST_FOR_AN_INTERVAL: usize = 6;

#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, sample: f64) {
        let place = self.0.partition_point(|&other| other < sample);
        self.0.insert(place, sample);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn median(&self) -> Option<f64> {
        let last = self.0.len().checked_sub(1)?;
        Some(f64::midpoint(self.0[last / 2], self.0[last.div_ceil(2)]))
    }

    /// The 95% confidence interval of the median.
    pub fn interval(&self) -> Option<(f64, f64)> {
        let inward = rank_of_bounds(self.0.len()).checked_sub(1)?;
        Some((self.0[inward], self.0[self.0.len() - 1 - inward]))
    }
}

/// The greatest `rank` for which fewer than `rank` of `count` samples fall below the median no more
/// often than [`TAIL`].
fn rank_of_bounds(count: usize) -> usize {
    // As a logarithm, since 2 to the power of `-count` may be too small for a float.
    let mut log_chance_of_exactly = -(count as f64) * std::f64::consts::LN_2;
    let mut chance_of_at_most = 0.0;
    for below in 0..count {
        chance_of_at_most += log_chance_of_exactly.exp();
        if chance_of_at_most > TAIL {
            return below;
        }
        log_chance_of_exactly += ((count - below) as f64 / (below + 1) as f64).ln();
    }
    0
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut sorted = Vec::from_iter(samples);
        sorted.sort_by(f64::total_cmp);
        Self(sorted)
    }
}

/// The median, then its interval, or the number of samples where they are too few for one.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(median) = self.median() else { return f.write_str("no result") };
        let digits = match median.abs() {
            100.0.. => 0,
            10.0.. => 1,
            _ => 2,
        };
        write!(f, "{median:.digits$} ")?;
        match self.interval() {
            // A dash would read as a sign.
            Some((low, high)) if low < 0.0 => write!(f, "({low:.digits$} to {high:.digits$})"),
            Some((low, high)) => write!(f, "({low:.digits$}-{high:.digits$})"),
            None => write!(f, "(n={})", self.0.len()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is its own rank. They arrive in falling order.
    fn ranks(count: usize) -> Samples {
        let mut samples = Samples::default();
        for rank in (1..=count).rev() {
            samples.push(rank as f64);
        }
        samples
    }

    #[test]
    fn an_even_count_has_its_median_between_two_samples() {
        let medians = [0, 1, 4, 5].map(|count| ranks(count).median());
        assert_eq!(medians, [None, Some(1.0), Some(2.5), Some(3.0)]);
    }

    #[test]
    fn the_bounds_are_those_of_the_sign_test() {
        for (count, low, high) in [(6, 1, 6), (10, 2, 9), (20, 6, 15), (30, 10, 21), (100, 40, 61)]
        {
            assert_eq!(ranks(count).interval(), Some((low.into(), high.into())), "of {count}");
        }
        // By the normal approximation, 0.98 times the root of the count below the middle.
        assert_eq!(rank_of_bounds(10_000), 4902);
    }

    #[test]
    fn too_few_samples_have_no_interval() {
        assert!((0..FEWEST_FOR_AN_INTERVAL).all(|count| ranks(count).interval().is_none()));
        assert!(ranks(FEWEST_FOR_AN_INTERVAL).interval().is_some());
    }

    #[test]
    fn the_interval_holds_the_median_in_95_cases_of_100() {
        for count in FEWEST_FOR_AN_INTERVAL..=14 {
            // Every way for the samples to fall on the two sides of a median of zero is as likely.
            let holds = |sides: &u32| {
                let side = |index| if sides >> index & 1 == 1 { 1.0 } else { -1.0 };
                let (low, high) = (0..count).map(side).collect::<Samples>().interval().unwrap();
                low < 0.0 && 0.0 < high
            };
            let held = (0..1 << count).filter(holds).count();
            assert!(held * 100 >= 95 << count, "{held} cases with {count} samples");
        }
    }

    #[test]
    fn a_cell_shows_its_interval_or_says_why_not() {
        assert_eq!(ranks(0).to_string(), "no result");
        assert_eq!(ranks(3).to_string(), "2.00 (n=3)");
        assert_eq!(ranks(30).to_string(), "15.5 (10.0-21.0)");
        let around_zero: Samples = [3.0, -2.0, 1.0, 0.0, 2.0, -1.0].into_iter().collect();
        assert_eq!(around_zero.to_string(), "0.50 (-2.00 to 3.00)");
    }
}
