//! The heaps of live processes, by their last censuses.

use std::fmt;

use prometheus_client::encoding::DescriptorEncoder;
use tracer_analysis::model::Snapshot;

use super::family::{Family, Unit};

pub struct HeapMetrics {
    pub bytes: Family<1>,
    pub owners: Family<1>,
}

impl Default for HeapMetrics {
    fn default() -> Self {
        Self {
            bytes: Family::new(
                "tracer_heap_bytes",
                ["state"],
                Unit::Level,
                "Resident, live and free bytes of heaps.",
            ),
            owners: Family::new(
                "tracer_heap_owner_bytes",
                ["root"],
                Unit::Level,
                "Live bytes that the largest owners keep alive.",
            ),
        }
    }
}

impl HeapMetrics {
    pub fn update(&mut self, snapshot: &Snapshot) {
        let live = snapshot.processes.iter().filter(|process| process.live_threads > 0);
        let heaps = live.filter_map(|process| process.analyses.heap.as_ref());
        let states = heaps.clone().flat_map(|it| {
            [("resident", it.resident_bytes), ("live", it.live_bytes), ("free", it.free_bytes)]
        });
        self.bytes.update(states.filter_map(|(state, bytes)| Some(([state], bytes?))));
        self.owners
            .update(heaps.flat_map(|it| &it.owners).map(|it| ([it.root.as_str()], it.bytes)));
    }

    pub fn encode(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        self.bytes.encode(out)?;
        self.owners.encode(out)
    }
}
