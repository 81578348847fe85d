//! Metrics of the daemon's own workload. Of its clients they tell only how many there are.

mod counters;
pub mod http;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{Counter, Gauge, Histogram};

use super::seats::Seats;
use crate::model::snapshot::Distribution;
use crate::model::{Role, Snapshot};
use crate::record::Nanos;
use counters::{Counters, Measure};

/// Each with its name, its own label, its help, and how many of its units make one of the metric's.
const BY_GROUP: [(Measure, &str, &str, &str, f64); 3] = [
    (Measure::Switches, "tracer_context_switches", "kind", "Times that threads left a CPU.", 1.0),
    (
        Measure::Time,
        "tracer_thread_seconds",
        "state",
        "Time that threads spent in each state.",
        1e9,
    ),
    (Measure::LockWait, "tracer_lock_wait_seconds", "role", "Time asleep on a futex.", 1e9),
];

#[derive(Clone)]
pub struct Metrics {
    clients: Seats,
    workload: Arc<Mutex<Option<Reading>>>,
}

#[derive(Default)]
struct Reading {
    is_up: bool,
    events: u64,
    lost: u64,
    counters: Counters,
    run_queue: Option<Distribution>,
    address_space: BTreeMap<Role, u64>,
}

impl Metrics {
    pub fn new(clients: Seats) -> Self {
        Self { clients, workload: Arc::default() }
    }

    pub fn update(&self, snapshot: Snapshot, is_up: bool) {
        let mut reading = self.workload.lock().unwrap_or_else(PoisonError::into_inner);
        let reading = reading.get_or_insert_default();
        reading.is_up = is_up;
        reading.events = snapshot.events;
        reading.lost = snapshot.lost;
        reading.counters.update(&snapshot.groups, snapshot.threads, snapshot.lost);
        reading.run_queue = snapshot.scheduler.histograms.run_queue_wait;
        reading.address_space.clear();
        let live = snapshot.processes.iter().filter(|process| process.live_threads > 0);
        for (&role, bytes) in live.flat_map(|process| &process.memory.end_by_role) {
            *reading.address_space.entry(role).or_default() += bytes;
        }
    }
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        out.encode_descriptor("tracer_clients", "Clients that are tracing.", None, Gauge)?
            .encode_gauge(&self.clients.in_use())?;
        let reading = self.workload.lock().unwrap_or_else(PoisonError::into_inner);
        reading.as_ref().map_or(Ok(()), |reading| reading.encode(&mut out))
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}

impl Reading {
    fn encode(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        out.encode_descriptor(
            "tracer_workload_up",
            "1 while the workload is traced.",
            None,
            Gauge,
        )?
        .encode_gauge(&u64::from(self.is_up))?;
        for (name, help, value) in [
            ("tracer_events", "Events of the workload that were seen.", self.events),
            ("tracer_lost_events", "Events of the workload that were lost.", self.lost),
        ] {
            out.encode_descriptor(name, help, None, Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        for (wanted, name, label, help, scale) in BY_GROUP {
            let mut family = out.encode_descriptor(name, help, None, Counter)?;
            let series =
                self.counters.totals.iter().filter(|((measure, ..), _)| *measure == wanted);
            for ((_, group, kind), &total) in series {
                family
                    .encode_family(&[("group", group.as_str()), (label, kind)])?
                    .encode_counter::<NoLabelSet, _, u64>(&(total as f64 / scale), None)?;
            }
        }
        let threads =
            self.counters.live_threads.iter().map(|(group, &live)| (group.as_str(), live));
        gauges(out, "tracer_threads", "group", "Live threads.", threads)?;
        let bytes = self.address_space.iter().map(|(role, &bytes)| (role.name(), bytes));
        gauges(
            out,
            "tracer_address_space_bytes",
            "role",
            "Address space of live processes.",
            bytes,
        )?;
        let Some(waits) = &self.run_queue else { return Ok(()) };
        let help = "Each wait for a CPU, after a wake-up or a preemption.";
        out.encode_descriptor("tracer_run_queue_wait_seconds", help, None, Histogram)?
            .encode_histogram::<NoLabelSet>(
                seconds(waits.sum_ns),
                waits.count,
                &buckets(waits),
                None,
            )
    }
}

fn gauges<'a>(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    label: &str,
    help: &str,
    mut series: impl Iterator<Item = (&'a str, u64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, Gauge)?;
    series.try_for_each(|(key, value)| family.encode_family(&[(label, key)])?.encode_gauge(&value))
}

/// Powers of four from about 1 us to 1 s, which are edges of the model's buckets too.
fn buckets(waits: &Distribution) -> Vec<(f64, u64)> {
    let edges: Vec<Nanos> = (10..=30).step_by(2).map(|power| 1 << power).collect();
    let bounds = edges.iter().map(|&edge| seconds(edge)).chain([f64::INFINITY]);
    let mut buckets: Vec<_> = bounds.map(|bound| (bound, 0)).collect();
    for bucket in &waits.buckets {
        buckets[edges.partition_point(|&edge| edge < bucket.below_ns)].1 += bucket.count;
    }
    buckets
}

fn seconds(span: Nanos) -> f64 {
    span as f64 / 1e9
}
