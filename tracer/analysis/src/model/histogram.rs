//! Durations, to within about 3%.

use tracer_record::Nanos;

use super::snapshot::{Bucket, Distribution};

/// Takes no room until it has a value: most threads never wait for most things.
#[derive(Clone, Default)]
pub struct Histogram(Option<Box<Filled>>);

#[derive(Clone)]
struct Filled {
    values: hdrhistogram::Histogram<u64>,
    sum: Nanos,
    max: Nanos,
}

impl Histogram {
    #[inline]
    pub fn add(&mut self, value: Nanos) {
        self.add_many(value, 1);
    }

    #[inline]
    pub fn add_many(&mut self, value: Nanos, count: u32) {
        if self.0.is_none() {
            self.0 = hdrhistogram::Histogram::new(1)
                .ok()
                .map(|values| Box::new(Filled { values, sum: 0, max: 0 }));
        }
        if let Some(filled) = &mut self.0 {
            // It grows to fit, and refuses only spans of centuries.
            if filled.values.record_n(value, count.into()).is_ok() {
                filled.sum = filled.sum.saturating_add(value.saturating_mul(count.into()));
                filled.max = filled.max.max(value);
            }
        }
    }

    pub fn count(&self) -> u64 {
        self.0.as_ref().map_or(0, |filled| filled.values.len())
    }

    /// The largest value, if there are at least so many.
    pub fn max_of_at_least(&self, count: u64) -> Option<Nanos> {
        self.0.as_ref().filter(|filled| filled.values.len() >= count).map(|filled| filled.max)
    }

    pub fn merge(&mut self, other: &Self) {
        let Some(more) = &other.0 else { return };
        let Some(filled) = &mut self.0 else { return self.clone_from(other) };
        if filled.values.add(&more.values).is_ok() {
            filled.sum = filled.sum.saturating_add(more.sum);
            filled.max = filled.max.max(more.max);
        }
    }

    pub fn distribution(&self) -> Option<Distribution> {
        let Filled { values, sum, max } =
            self.0.as_deref().filter(|filled| !filled.values.is_empty())?;
        let mut buckets: Vec<Bucket> = Vec::new();
        for step in values.iter_recorded() {
            let below_ns = step
                .value_iterated_to()
                .saturating_add(1)
                .checked_next_power_of_two()
                .unwrap_or(Nanos::MAX);
            match buckets.last_mut() {
                Some(last) if last.below_ns == below_ns => last.count += step.count_at_value(),
                _ => buckets.push(Bucket { below_ns, count: step.count_at_value() }),
            }
        }
        let at = |quantile| values.median_equivalent(values.value_at_quantile(quantile)).min(*max);
        Some(Distribution {
            count: values.len(),
            sum_ns: *sum,
            p50_ns: at(0.5),
            p90_ns: at(0.9),
            p99_ns: at(0.99),
            max_ns: *max,
            buckets,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_close_and_buckets_hold_everything() {
        let mut histogram = Histogram::default();
        assert!(histogram.distribution().is_none());
        (1..=1000).for_each(|micros| histogram.add(micros * 1000));
        let found = histogram.distribution().unwrap();
        assert!(
            found.p50_ns.abs_diff(500_000) < 16_000 && found.p99_ns.abs_diff(990_000) < 32_000,
            "{found:?}"
        );
        assert_eq!((found.count, found.max_ns, found.sum_ns), (1000, 1_000_000, 500_500_000));
        assert_eq!(found.buckets.iter().map(|bucket| bucket.count).sum::<u64>(), 1000);
        assert_eq!(
            found.buckets.last().map(|bucket| (bucket.below_ns, bucket.count)),
            Some((1 << 20, 476))
        );
    }
}
