//! Files and sockets in a snapshot.

use serde::Serialize;
use tracer_record::Nanos;

#[derive(Clone, Debug, Serialize)]
pub struct IoRow {
    /// A path as it was opened, or a socket's addresses.
    pub name: String,
    pub kind: &'static str,
    #[serde(flatten)]
    pub totals: IoTotals,
}

impl IoRow {
    /// The name of the sum of all that there was no room for.
    pub const OTHER: &str = "(other)";
}

/// Times are from entry to exit, so they include any wait for data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct IoTotals {
    pub reads: u64,
    pub read_bytes: u64,
    pub read_ns: Nanos,
    pub writes: u64,
    pub written_bytes: u64,
    pub write_ns: Nanos,
    pub syncs: u64,
    pub sync_ns: Nanos,
    /// How many of all these went through an io_uring.
    pub ring_operations: u64,
}

impl IoTotals {
    pub fn time_ns(&self) -> Nanos {
        self.read_ns.saturating_add(self.write_ns).saturating_add(self.sync_ns)
    }
}
