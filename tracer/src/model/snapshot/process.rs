//! Processes in a snapshot.

use serde::Serialize;

use super::{Distribution, MemorySnapshot, RegionSnapshot, ThreadLimits, memory};
use crate::model::state::{Process, World};
use crate::record::{Nanos, Pid, Tid};
use crate::syscall;

#[derive(Clone, Debug, Serialize)]
pub struct ProcessSnapshot {
    pub pid: Pid,
    pub began_ns: Nanos,
    pub duration_ns: Nanos,
    pub live_threads: u32,
    pub peak_threads: u32,
    /// Those that it may run on.
    pub cpu_count: Option<u32>,
    pub spawns: u64,
    /// From the first spawn to the last.
    pub spawns_per_second: Option<u64>,
    pub reused_stacks: u64,
    pub thread_lifetime: Option<Distribution>,
    pub pauses: Vec<Pause>,
    pub periodic_signals: Vec<SignalStream>,

    /// Entry N is the time during which N threads wanted a CPU.
    #[serde(skip)]
    pub time_at_demand: Vec<Nanos>,
    #[serde(skip)]
    pub refusals: Option<(u64, i32)>,
    // A snapshot has these under keys of their own.
    #[serde(skip)]
    pub memory: MemorySnapshot,
    #[serde(skip)]
    pub(super) regions: Vec<RegionSnapshot>,
    #[serde(skip)]
    pub limits: Option<ThreadLimits>,
}

/// A stop-the-world pause, and the thread that ran through it.
#[derive(Clone, Debug, Serialize)]
pub struct Pause {
    pub start_ns: Nanos,
    pub duration_ns: Nanos,
    pub tid: Tid,
    pub name: String,
    /// How many threads waited.
    pub stopped: u32,
}

/// A signal that one thread sends to others of its process at a steady rate.
#[derive(Clone, Debug, Serialize)]
pub struct SignalStream {
    pub signal: String,
    pub tid: Tid,
    pub name: String,
    pub count: u64,
    pub period_ns: Nanos,
}

impl ProcessSnapshot {
    pub(in crate::model) fn of(process: &Process, world: &World, now: Nanos) -> Self {
        let (stats, image) = (&process.stats, process.image.borrow());
        let memory = MemorySnapshot::of(process, &image.memory, world.epoch.vital > 0);
        let spawning = stats.first_spawn.map(|first| stats.last_spawn.saturating_sub(first));
        let streams = stats.senders.iter().filter_map(|sender| {
            let (signal, name) =
                (syscall::signal_name(sender.signo).into(), sender.thread.to_string());
            Some(SignalStream {
                signal,
                tid: sender.thread.tid(),
                name,
                count: sender.count,
                period_ns: period(&sender.gaps)?,
            })
        });
        Self {
            pid: process.pid,
            began_ns: stats.began,
            duration_ns: now.saturating_sub(stats.began),
            live_threads: process.live,
            peak_threads: stats.peak_threads,
            cpu_count: process
                .limits
                .as_ref()
                .and_then(|(limits, _)| limits.cpus)
                .or(world.session.as_ref().map(|session| session.cpus)),
            spawns: stats.spawns,
            spawns_per_second: spawning.and_then(|time| {
                (stats.spawns - 1).saturating_mul(1_000_000_000).checked_div(time)
            }),
            reused_stacks: stats.reused_stacks,
            thread_lifetime: stats.lifetimes.distribution(),
            pauses: stats.broadcasts.pauses(),
            periodic_signals: streams.collect(),
            time_at_demand: stats.time_at_demand(now),
            refusals: stats.refusals,
            regions: memory::regions(process.pid, &image.memory.space),
            limits: process.limits.as_ref().map(|(limits, threads)| {
                ThreadLimits::of(limits, *threads, stats.peak_threads, &memory)
            }),
            memory,
        }
    }
}

/// The median gap, if enough gaps are near it. A sender skips the rounds in which it has no one to signal.
fn period(gaps: &[Nanos]) -> Option<Nanos> {
    const FEWEST: usize = 10;
    let mut gaps = Some(gaps.to_vec()).filter(|gaps| gaps.len() >= FEWEST)?;
    let middle = gaps.len() / 2;
    let median = *gaps.select_nth_unstable(middle).1;
    let near = gaps.iter().filter(|gap| gap.abs_diff(median) <= median / 3).count();
    (near * 5 >= gaps.len() * 2).then_some(median)
}
