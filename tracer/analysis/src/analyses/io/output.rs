//! Files and sockets in a snapshot.

use serde::Serialize;
use tracer_record::{Nanos, Sysno};

use crate::model::snapshot::{Culprit, Leak};

#[derive(Clone, Debug, Default, Serialize)]
pub struct IoReport {
    /// Most time first.
    #[serde(rename = "io")]
    pub rows: Vec<IoRow>,
    /// An io_uring was given work, and none of its operations were seen.
    #[serde(skip)]
    pub has_unseen_ring_io: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ProcessIo {
    pub descriptors: DescriptorUse,
    /// These two have a row for each call, most time first.
    pub small_io: Vec<WastedCalls>,
    pub spins: Vec<WastedCalls>,
}

#[derive(Clone, Debug, Serialize)]
pub struct IoRow {
    /// A path as it was opened, or a socket's addresses.
    pub name: String,
    pub kind: &'static str,
    #[serde(flatten)]
    pub totals: IoTotals,
}

impl IoRow {
    pub const OTHER: &str = super::Endpoint::OTHER;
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
    /// From its requests to the peer's answers, whether or not a call has waited for those.
    pub awaited_ns: Nanos,
    /// How many of all these went through an io_uring.
    pub ring_operations: u64,
}

impl IoTotals {
    pub fn time_ns(&self) -> Nanos {
        self.read_ns.max(self.awaited_ns).saturating_add(self.write_ns).saturating_add(self.sync_ns)
    }
}

#[derive(Clone, Debug, Default)]
pub struct DescriptorUse {
    /// How the descriptors that it neither uses nor waits on have piled up.
    pub leak: Leak,
    /// The most descriptors of any kind that were open at once.
    pub peak: u64,
    /// The most at once that it has used again, long after it opened them.
    pub kept: u64,
    /// Calls that failed for want of one.
    pub refusals: u64,
    /// Each that it has read or written, other than a client's, with the time since it last did.
    pub idle_for: Vec<(i32, Nanos)>,
    /// What one of the newest refers to.
    pub example: Option<String>,
}

#[derive(Clone, Debug)]
pub struct WastedCalls {
    pub call: Sysno,
    pub calls: u64,
    pub bytes: u64,
    pub time_ns: Nanos,
    /// The file or peer that has had most of them.
    pub endpoint: Option<String>,
    pub other_endpoints: u64,
    pub last_result: i64,
    pub culprit: Option<Culprit>,
}
