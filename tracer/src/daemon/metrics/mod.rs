//! Metrics of the daemon's own workload. Of its clients they tell only how many there are.

mod code;
mod counters;
mod family;
mod heap;
pub mod http;
#[cfg(test)]
mod reference;
mod requests;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use code::CodeMetrics;
use counters::{Counters, Measure};
use heap::HeapMetrics;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{Counter, Gauge, Histogram};
use requests::RequestMetrics;
use tracer_analysis::model::snapshot::Distribution;
use tracer_analysis::model::{Role, Snapshot};
use tracer_record::Nanos;

use super::new_findings::Counts;
use super::seats::Seats;

/// The counters by thread group, each with its name, its own label, its help, and how many of its units
/// make one of the metric's.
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

/// The edges of the histogram's buckets in nanoseconds, as powers of two: from about 1 us to 1 s. They
/// are edges of the model's buckets too.
const EDGES: [u32; 11] = [10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30];

#[derive(Clone)]
pub struct Metrics {
    clients: Seats,
    workload: Arc<Mutex<Option<Reading>>>,
}

#[derive(Default)]
struct Reading {
    is_up: bool,
    /// The sums of the windows that have closed, and of the present one.
    past: Sums,
    present: Sums,
    counters: Counters,
    code: CodeMetrics,
    requests: RequestMetrics,
    heap: HeapMetrics,
    address_space: BTreeMap<Role, u64>,
    findings: BTreeMap<&'static str, Counts>,
    dumps: u64,
}

/// The figures that only grow within a window.
#[derive(Clone, Copy, Default)]
struct Sums {
    events: u64,
    lost: u64,
    run_queue_ns: Nanos,
    /// How many waits for a CPU were below each of [`EDGES`] and no earlier one, and how many above all.
    run_queue: [u64; EDGES.len() + 1],
}

impl Sums {
    fn of(snapshot: &Snapshot) -> Self {
        let mut sums = Self { events: snapshot.events, lost: snapshot.lost, ..Self::default() };
        if let Some(Distribution { sum_ns, buckets, .. }) =
            &snapshot.scheduler.histograms.run_queue_wait
        {
            sums.run_queue_ns = *sum_ns;
            for bucket in buckets {
                let index = EDGES.partition_point(|&power| 1 << power < bucket.below_ns);
                sums.run_queue[index] += bucket.count;
            }
        }
        sums
    }

    fn plus(self, more: Self) -> Self {
        Self {
            events: self.events + more.events,
            lost: self.lost + more.lost,
            run_queue_ns: self.run_queue_ns.saturating_add(more.run_queue_ns),
            run_queue: std::array::from_fn(|index| self.run_queue[index] + more.run_queue[index]),
        }
    }
}

impl Metrics {
    pub fn new(clients: Seats) -> Self {
        Self { clients, workload: Arc::default() }
    }

    /// `snapshot` has the totals of the present window.
    pub fn update(
        &self,
        snapshot: Snapshot,
        findings: BTreeMap<&'static str, Counts>,
        is_up: bool,
    ) {
        let mut reading = self.workload.lock().unwrap_or_else(PoisonError::into_inner);
        let reading = reading.get_or_insert_default();
        reading.is_up = is_up;
        reading.findings = findings;
        reading.present = Sums::of(&snapshot);
        reading.code.update(&snapshot);
        reading.requests.update(&snapshot);
        reading.heap.update(&snapshot);
        reading.counters.update(&snapshot.groups, snapshot.threads, snapshot.lost);
        reading.address_space.clear();
        let live = snapshot.processes.iter().filter(|process| process.live_threads > 0);
        for (&role, bytes) in live.flat_map(|process| &process.memory.end_by_role) {
            *reading.address_space.entry(role).or_default() += bytes;
        }
    }

    /// The totals of the next snapshot start where those of the last have ended.
    pub fn open_window(&self) {
        let mut reading = self.workload.lock().unwrap_or_else(PoisonError::into_inner);
        let reading = reading.get_or_insert_default();
        reading.past = reading.past.plus(std::mem::take(&mut reading.present));
        reading.counters.open_window();
        reading.code.open_window();
        reading.requests.open_window();
    }

    pub fn count_dump(&self) {
        let mut reading = self.workload.lock().unwrap_or_else(PoisonError::into_inner);
        reading.get_or_insert_default().dumps += 1;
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
        let sums = self.past.plus(self.present);
        for (name, help, value) in [
            ("tracer_events", "Events of the workload that were seen.", sums.events),
            ("tracer_lost_events", "Events of the workload that were lost.", sums.lost),
            ("tracer_dumps", "Dumps that the daemon has saved by itself.", self.dumps),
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
        self.encode_findings(out)?;
        self.code.encode(out)?;
        self.requests.encode(out)?;
        self.heap.encode(out)?;

        let waits: u64 = sums.run_queue.iter().sum();
        if waits == 0 {
            return Ok(());
        }
        let bounds = EDGES.iter().map(|power| seconds(1 << power)).chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(sums.run_queue).collect();
        let help = "Each wait for a CPU, after a wake-up or a preemption.";
        out.encode_descriptor("tracer_run_queue_wait_seconds", help, None, Histogram)?
            .encode_histogram::<NoLabelSet>(seconds(sums.run_queue_ns), waits, &buckets, None)
    }

    fn encode_findings(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let standing = self.findings.iter().map(|(&kind, counts)| (kind, counts.standing));
        gauges(out, "tracer_findings", "kind", "Findings of this window or the last.", standing)?;
        let faults = self.findings.iter().map(|(&kind, counts)| (kind, counts.faults));
        gauges(out, "tracer_faults", "kind", "Findings that stand and are faults.", faults)?;
        let help = "Findings that have appeared.";
        let mut family = out.encode_descriptor("tracer_new_findings", help, None, Counter)?;
        for (&kind, counts) in &self.findings {
            family
                .encode_family(&[("kind", kind)])?
                .encode_counter::<NoLabelSet, _, u64>(&counts.ever, None)?;
        }
        Ok(())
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

fn seconds(span: Nanos) -> f64 {
    span as f64 / 1e9
}
