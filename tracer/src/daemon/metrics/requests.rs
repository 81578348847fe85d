//! The rate, errors and latency of each endpoint and each peer.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use tracer_analysis::model::Snapshot;
use tracer_analysis::model::snapshot::Distribution;
use tracer_record::Nanos;

use super::family::{Family, Unit, bounded_labels};
use super::seconds;

/// The edges of the buckets in nanoseconds, as powers of two: from about 0.1 ms to 17 s.
const EDGES: std::ops::RangeInclusive<u32> = 17..=34;
const BUCKETS: usize = (*EDGES.end() - *EDGES.start() + 2) as usize;

pub struct RequestMetrics {
    endpoints: Side,
    peers: Side,
}

struct Side {
    label: &'static str,
    latency: (&'static str, &'static str),
    /// Of the windows that have closed, and of the present one.
    series: BTreeMap<[String; 1], [Histogram; 2]>,
    errors: Family<1>,
    open: Family<1>,
}

#[derive(Clone, Copy, Default)]
struct Histogram {
    sum: Nanos,
    counts: [u64; BUCKETS],
}

struct Row<'a> {
    name: &'a str,
    latency: Option<&'a Distribution>,
    errors: u64,
    open: u64,
}

impl Histogram {
    fn plus(self, more: Self) -> Self {
        Self {
            sum: self.sum.saturating_add(more.sum),
            counts: std::array::from_fn(|at| self.counts[at] + more.counts[at]),
        }
    }

    fn add(&mut self, latency: &Distribution) {
        self.sum = self.sum.saturating_add(latency.sum_ns);
        for bucket in &latency.buckets {
            self.counts[EDGES.filter(|power| 1 << power < bucket.below_ns).count()] += bucket.count;
        }
    }
}

impl Default for RequestMetrics {
    fn default() -> Self {
        let side = |label, latency, (errors, errors_help), (open, open_help)| Side {
            label,
            latency,
            series: BTreeMap::new(),
            errors: Family::new(errors, [label], Unit::Count, errors_help),
            open: Family::new(open, [label], Unit::Level, open_help),
        };
        Self {
            endpoints: side(
                "endpoint",
                ("tracer_request_seconds", "Each request that was answered, from its arrival."),
                ("tracer_request_errors", "Requests that got an error."),
                ("tracer_open_requests", "Requests that await their answers."),
            ),
            peers: side(
                "peer",
                ("tracer_peer_request_seconds", "Each request that a peer has answered."),
                ("tracer_peer_request_errors", "Requests to peers that got an error."),
                ("tracer_open_peer_requests", "Requests that peers have yet to answer."),
            ),
        }
    }
}

impl RequestMetrics {
    pub fn update(&mut self, snapshot: &Snapshot) {
        let requests = &snapshot.analyses.time.requests;
        let endpoints = requests.endpoints.iter().map(|it| Row {
            name: &it.name,
            latency: it.latency.as_ref(),
            errors: it.errors,
            open: it.open,
        });
        self.endpoints.update(&Vec::from_iter(endpoints));
        let peers = requests.peers.iter().map(|it| Row {
            name: &it.name,
            latency: it.latency.as_ref(),
            errors: it.errors,
            open: it.open,
        });
        self.peers.update(&Vec::from_iter(peers));
    }

    pub fn open_window(&mut self) {
        for side in [&mut self.endpoints, &mut self.peers] {
            side.errors.open_window();
            side.series
                .values_mut()
                .for_each(|[past, present]| *past = past.plus(std::mem::take(present)));
        }
    }

    #[cfg(test)]
    pub fn add_one_series_to_each(&mut self) {
        for side in [&mut self.endpoints, &mut self.peers] {
            side.update(&[Row { name: "any", latency: None, errors: 1, open: 1 }]);
        }
    }

    pub fn encode(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        [&self.endpoints, &self.peers].into_iter().try_for_each(|side| side.encode(out))
    }
}

impl Side {
    fn update(&mut self, rows: &[Row<'_>]) {
        self.errors.update(rows.iter().map(|row| ([row.name], row.errors)));
        self.open.update(rows.iter().map(|row| ([row.name], row.open)));
        self.series.values_mut().for_each(|[_, present]| *present = Histogram::default());
        for row in rows {
            let [_, present] =
                self.series.entry(bounded_labels([row.name], &self.series)).or_default();
            row.latency.into_iter().for_each(|latency| present.add(latency));
        }
    }

    fn encode(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        if !self.series.is_empty() {
            let (name, help) = self.latency;
            let mut family = out.encode_descriptor(name, help, None, MetricType::Histogram)?;
            for ([label], [past, present]) in &self.series {
                let Histogram { sum, counts } = past.plus(*present);
                let bounds = EDGES.map(|power| seconds(1 << power)).chain([f64::INFINITY]);
                let buckets: Vec<_> = bounds.zip(counts).collect();
                family
                    .encode_family(&[(self.label, label.as_str())])?
                    .encode_histogram::<NoLabelSet>(
                        seconds(sum),
                        counts.iter().sum(),
                        &buckets,
                        None,
                    )?;
            }
        }
        self.errors.encode(out)?;
        self.open.encode(out)
    }
}
