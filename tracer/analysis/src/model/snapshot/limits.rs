//! How many more threads and descriptors would have fitted at a process's peak.

use serde::Serialize;
use tracer_record::{Limits, Nanos, Pid};

use super::ProcessSnapshot;

/// Mappings that a process has before any thread: its images, heap and stack. Only a near limit feels this.
const BASE_MAPPINGS: u64 = 40;

#[derive(Clone, Debug, Serialize)]
pub struct ThreadLimits {
    pub pid: Pid,
    pub peak_threads: u32,
    /// The one that comes first, first.
    pub limits: Vec<Limit>,
    pub descriptors: Option<DescriptorLimit>,
}

/// `RLIMIT_NOFILE`.
#[derive(Clone, Debug, Serialize)]
pub struct DescriptorLimit {
    pub value: u64,
    pub peak: u64,
    /// Until the limit, if they keep rising as they have.
    pub time_left_ns: Option<Nanos>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Limit {
    pub name: &'static str,
    pub value: u64,
    pub more_threads: u64,
    /// How to get more room under it.
    #[serde(skip)]
    pub remedy: &'static str,
}

impl ThreadLimits {
    /// `threads_then` is how many threads the process had when `limits` were read.
    pub fn of(limits: &Limits, threads_then: u32, process: &ProcessSnapshot) -> Self {
        let (peak_threads, memory) = (process.peak_threads, &process.memory);
        let own = u64::from(peak_threads);
        let since_then = own.saturating_sub(threads_then.into());
        let on_machine = limits
            .system_tasks
            .map(|tasks| tasks.saturating_sub(threads_then.into()).saturating_add(own));
        let (bytes, mappings) = memory.per_thread.map(|cost| (cost.bytes, cost.mappings)).unzip();
        let mapped =
            mappings.map(|each| each * own + 2 * u64::from(memory.arena_heaps) + BASE_MAPPINGS);
        let committed = bytes.map(|each| each.saturating_mul(since_then));
        let known = [
            Limit::new(
                ("threads-max", "raise the sysctl kernel.threads-max"),
                limits.threads_max,
                on_machine,
                Some(1),
            ),
            Limit::new(
                ("pid_max", "raise the sysctl kernel.pid_max"),
                limits.pid_max,
                on_machine,
                Some(1),
            ),
            Limit::new(
                ("RLIMIT_NPROC", "raise `ulimit -u`"),
                limits.user_tasks,
                Some(own),
                Some(1),
            ),
            Limit::new(
                ("pids.max", "raise the cgroup's pids.max (TasksMax under systemd)"),
                limits.cgroup_tasks,
                Some(own),
                Some(1),
            ),
            Limit::new(
                ("max_map_count", "raise the sysctl vm.max_map_count"),
                limits.max_map_count,
                mapped,
                mappings,
            ),
            Limit::new(
                ("RLIMIT_AS", "raise `ulimit -v`, or use smaller stacks"),
                limits.address_space_bytes,
                Some(memory.peak_bytes),
                bytes,
            ),
            Limit::new(
                ("overcommit", "use smaller stacks, or raise the sysctl vm.overcommit_ratio"),
                limits.commit_bytes,
                committed,
                bytes,
            ),
        ];
        let used = &process.analyses.io.descriptors;
        let descriptors =
            limits.open_files.filter(|_| used.peak > 0).map(|value| DescriptorLimit {
                value,
                peak: used.peak,
                time_left_ns: used
                    .leak
                    .rise
                    .map(|rise| rise.time_for(value.saturating_sub(used.peak))),
            });
        let mut limits: Vec<_> = known.into_iter().flatten().collect();
        limits.sort_by_key(|limit| limit.more_threads);
        Self { pid: memory.pid, peak_threads, limits, descriptors }
    }
}

impl Limit {
    fn new(
        (name, remedy): (&'static str, &'static str),
        value: Option<u64>,
        used: Option<u64>,
        per_thread: Option<u64>,
    ) -> Option<Self> {
        let value = value?;
        Some(Self {
            name,
            remedy,
            value,
            more_threads: value.saturating_sub(used?).checked_div(per_thread?)?,
        })
    }
}
