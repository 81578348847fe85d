//! A metric whose labels come from the traced program, and so must be bounded in number and length.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use tracer_analysis::model::snapshot::Group;

/// The most series of one metric, which go to the first labels to appear. The rest share one, with
/// [`Group::OTHER`] for each label.
const MAX_SERIES: usize = 64;
/// The most characters of a label. The name of a generic function can take kilobytes.
const MAX_LABEL_CHARS: usize = 200;

/// A metric with `N` labels.
pub struct Family<const N: usize> {
    name: &'static str,
    help: &'static str,
    labels: [&'static str; N],
    unit: Unit,
    series: BTreeMap<[String; N], Series>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// A gauge. The others are counters.
    Level,
    Count,
    /// Shown in seconds.
    Nanoseconds,
}

#[derive(Default)]
struct Series {
    /// The total of the windows that have closed.
    past: u64,
    /// The value in this window. A counter keeps the most that any snapshot has had, since rows may be
    /// forgotten.
    present: u64,
    /// The sum over the rows of the snapshot that is being read.
    sum: u64,
}

/// The labels of the series that a row counts in, among those that there are.
pub fn bounded_labels<const N: usize, V>(
    labels: [&str; N],
    series: &BTreeMap<[String; N], V>,
) -> [String; N] {
    let key = labels.map(|label| label.chars().take(MAX_LABEL_CHARS).collect());
    let has_room = series.len() < MAX_SERIES || series.contains_key(&key);
    if has_room { key } else { labels.map(|_| Group::OTHER.into()) }
}

impl<const N: usize> Family<N> {
    pub fn new(
        name: &'static str,
        labels: [&'static str; N],
        unit: Unit,
        help: &'static str,
    ) -> Self {
        Self { name, help, labels, unit, series: BTreeMap::new() }
    }

    /// Takes all the rows of one snapshot. Several may have the same labels.
    pub fn update<'a>(&mut self, rows: impl Iterator<Item = ([&'a str; N], u64)>) {
        for (labels, value) in rows.filter(|&(_, value)| value > 0) {
            let series = self.series.entry(bounded_labels(labels, &self.series)).or_default();
            series.sum = series.sum.saturating_add(value);
        }
        for series in self.series.values_mut() {
            let sum = std::mem::take(&mut series.sum);
            series.present = if self.unit == Unit::Level { sum } else { series.present.max(sum) };
        }
    }

    /// For a counter: the rows of the next snapshot start from zero.
    pub fn open_window(&mut self) {
        for series in self.series.values_mut() {
            series.past = series.past.saturating_add(std::mem::take(&mut series.present));
        }
    }

    pub fn encode(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        if self.series.is_empty() {
            return Ok(());
        }
        let kind = if self.unit == Unit::Level { MetricType::Gauge } else { MetricType::Counter };
        let mut family = out.encode_descriptor(self.name, self.help, None, kind)?;
        for (values, series) in &self.series {
            let labels: Vec<_> =
                self.labels.into_iter().zip(values.iter().map(String::as_str)).collect();
            let mut out = family.encode_family(&labels)?;
            let value = series.past.saturating_add(series.present);
            match self.unit {
                Unit::Level => out.encode_gauge(&value)?,
                Unit::Count => out.encode_counter::<NoLabelSet, _, u64>(&value, None)?,
                Unit::Nanoseconds => {
                    out.encode_counter::<NoLabelSet, _, u64>(&super::seconds(value), None)?
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_never_falls_and_its_labels_are_bounded() {
        let mut family = Family::new("", ["site"], Unit::Count, "");
        let value = |family: &Family<1>, site: &str| {
            let series = &family.series[&[site.to_owned()]];
            series.past + series.present
        };
        family.update([(["a"], 3), (["a"], 4)].into_iter());
        family.update([(["a"], 4)].into_iter());
        family.open_window();
        family.update([(["a"], 2)].into_iter());
        assert_eq!(value(&family, "a"), 9);

        let names: Vec<_> = (0..100).map(|index| format!("{index}{}", "é".repeat(999))).collect();
        family.update(names.iter().map(|name| ([name.as_str()], 1)));
        assert_eq!(family.series.len(), MAX_SERIES + 1);
        assert_eq!(value(&family, Group::OTHER), 101 - MAX_SERIES as u64);
        assert!(family.series.keys().all(|[site]| site.chars().count() <= MAX_LABEL_CHARS));
    }
}
