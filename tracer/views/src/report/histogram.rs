//! A distribution of times as bars.

use tracer_analysis::model::snapshot::Distribution;
use tracer_record::units::Span;

use super::Page;

const MAX_BAR_COLUMNS: u64 = 40;

pub fn quantiles(distribution: &Distribution) -> String {
    let Distribution { count, p50_ns, p99_ns, max_ns, .. } = *distribution;
    format!("p50 {}, p99 {}, max {}, of {count}", Span(p50_ns), Span(p99_ns), Span(max_ns))
}

impl Page<'_> {
    pub(super) fn histogram(&mut self, title: &str, distribution: &Distribution) {
        /// The fewest values for which bars are drawn. Fewer have no shape.
        const MIN_VALUES: u64 = 20;
        self.item(format!("{title}: {}", quantiles(distribution)));
        let (Some(first), Some(last)) = (distribution.buckets.first(), distribution.buckets.last())
        else {
            return;
        };
        let tallest = distribution.buckets.iter().map(|bucket| bucket.count).max().unwrap_or(1);
        let bounds = std::iter::successors(Some(first.below_ns), |below| below.checked_mul(2));
        for below in
            bounds.take_while(|&below| below <= last.below_ns && distribution.count >= MIN_VALUES)
        {
            let count = distribution
                .buckets
                .iter()
                .find(|bucket| bucket.below_ns == below)
                .map_or(0, |bucket| bucket.count);
            self.item(format!(
                "  < {:>7} {count:>8} {}",
                Span(below),
                "#".repeat((count * MAX_BAR_COLUMNS).div_ceil(tallest) as usize)
            ));
        }
    }
}
