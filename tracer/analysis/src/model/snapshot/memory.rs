//! Memory in a snapshot.

use std::collections::BTreeMap;

use serde::Serialize;
use tracer_record::{Nanos, Pid, Tid};

use super::Addr;
use crate::model::role::Role;

pub type ByRole = BTreeMap<Role, u64>;

#[derive(Clone, Debug, Default, Serialize)]
pub struct MemorySnapshot {
    pub pid: Pid,
    /// False after a loss, when these figures may be too low.
    pub complete: bool,
    pub peak_bytes: u64,
    pub peak_ns: Nanos,
    /// Address space at the peak.
    pub by_role: ByRole,
    /// How much of the peak was stacks that libc was keeping for threads to come.
    pub cached_stack_bytes: u64,
    /// Now, or when the process ended.
    pub end_bytes: u64,
    pub end_by_role: ByRole,
    pub end_cached_stack_bytes: u64,
    pub arenas: u32,
    pub arena_heaps: u32,
    /// The largest sample, and the last.
    pub resident: Option<ResidentSample>,
    pub end_resident: Option<ResidentSample>,
    pub per_thread: Option<ThreadCost>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ResidentSample {
    pub at_ns: Nanos,
    pub bytes: u64,
    pub by_role: ByRole,
}

/// The mean for a spawned thread: its stack and alt-stack, and their guards.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ThreadCost {
    pub bytes: u64,
    pub resident_bytes: Option<u64>,
    pub mappings: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct RegionSnapshot {
    pub pid: Pid,
    pub start: Addr,
    pub end: Addr,
    pub role: Role,
    pub owner: Option<Tid>,
    pub name: String,
    /// False for one that was unmapped, or has passed to another owner.
    pub current: bool,
    /// The threads that ran on a fiber's stack.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub seen_on: Vec<Tid>,
}
