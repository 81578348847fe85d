//! How many more threads would have fitted at a process's peak.

use serde::Serialize;

use super::MemorySnapshot;
use crate::record::{Limits, Pid};

/// Mappings that a process has before any thread: its images, heap and stack. Only a near limit feels this.
const BASE_MAPPINGS: u64 = 40;

#[derive(Clone, Debug, Serialize)]
pub struct ThreadLimits {
    pub pid: Pid,
    pub peak_threads: u32,
    /// The one that comes first, first.
    pub limits: Vec<Limit>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Limit {
    pub name: &'static str,
    pub value: u64,
    pub more_threads: u64,
    #[serde(skip)]
    pub remedy: &'static str,
}

impl ThreadLimits {
    /// `threads_then` is how many threads the process had when `limits` were read.
    pub(super) fn of(
        limits: &Limits,
        threads_then: u32,
        peak_threads: u32,
        memory: &MemorySnapshot,
    ) -> Self {
        let own = u64::from(peak_threads);
        let on_machine = limits
            .system_tasks
            .map(|tasks| tasks.saturating_sub(threads_then.into()).saturating_add(own));
        let (bytes, mappings) = memory.per_thread.map(|cost| (cost.bytes, cost.mappings)).unzip();
        let mapped =
            mappings.map(|each| each * own + 2 * u64::from(memory.arena_heaps) + BASE_MAPPINGS);
        let committed =
            bytes.map(|each| each.saturating_mul(own.saturating_sub(threads_then.into())));
        // The limit, what is used of it, and what each thread adds.
        let table = [
            (
                "threads-max",
                limits.threads_max,
                on_machine,
                Some(1),
                "raise the sysctl kernel.threads-max",
            ),
            ("pid_max", limits.pid_max, on_machine, Some(1), "raise the sysctl kernel.pid_max"),
            ("RLIMIT_NPROC", limits.user_tasks, Some(own), Some(1), "raise `ulimit -u`"),
            (
                "pids.max",
                limits.cgroup_tasks,
                Some(own),
                Some(1),
                "raise the cgroup's pids.max (TasksMax under systemd)",
            ),
            (
                "max_map_count",
                limits.max_map_count,
                mapped,
                mappings,
                "raise the sysctl vm.max_map_count",
            ),
            (
                "RLIMIT_AS",
                limits.address_space_bytes,
                Some(memory.peak_bytes),
                bytes,
                "raise `ulimit -v`, or use smaller stacks",
            ),
            (
                "overcommit",
                limits.commit_bytes,
                committed,
                bytes,
                "use smaller stacks, or raise the sysctl vm.overcommit_ratio",
            ),
        ];
        let limit =
            |(name, value, used, each, remedy): (_, Option<u64>, Option<u64>, Option<u64>, _)| {
                Some(Limit {
                    name,
                    value: value?,
                    more_threads: value?.saturating_sub(used?).checked_div(each?)?,
                    remedy,
                })
            };
        let mut limits: Vec<_> = table.into_iter().filter_map(limit).collect();
        limits.sort_by_key(|limit| limit.more_threads);
        Self { pid: memory.pid, peak_threads, limits }
    }
}
