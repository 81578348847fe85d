//! Memory in a snapshot.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use serde::Serialize;

use super::Addr;
use crate::model::Role;
use crate::model::memory::{AddressSpace, Memory, Named, Purpose, Region, Tally};
use crate::model::state::Process;
use crate::record::{Nanos, Pid, Tid};

pub type ByRole = BTreeMap<Role, u64>;

#[derive(Clone, Debug, Serialize)]
pub struct MemorySnapshot {
    pub pid: Pid,
    /// False after a loss, when these figures may be too low.
    pub complete: bool,
    pub peak_bytes: u64,
    pub peak_ns: Nanos,
    /// Address space at the peak.
    pub by_role: ByRole,
    /// Of that, the stacks that libc was keeping for threads to come.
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

fn by_role(bytes: &[u64; Role::MEMORY_ROLES]) -> ByRole {
    Role::ALL.iter().copied().zip(*bytes).filter(|&(_, bytes)| bytes > 0).collect()
}

impl MemorySnapshot {
    pub(super) fn of(process: &Process, memory: &Memory, had_loss: bool) -> Self {
        let (peak, end): (&Tally, &Tally) = (&memory.space.peak.tally, &memory.space.tally);
        let stats = &process.stats;
        let [resident, end_resident] =
            [stats.largest_resident, stats.latest_resident].map(|sample| {
                sample.map(|sample| ResidentSample {
                    at_ns: sample.at,
                    bytes: sample.total(),
                    by_role: by_role(&sample.by_role),
                })
            });
        let resident_per_thread =
            stats.largest_resident.filter(|sample| sample.threads > 1).map(|sample| {
                sample.by_role[Role::Stack as usize]
                    .saturating_add(sample.by_role[Role::AltStack as usize])
                    / u64::from(sample.threads)
            });
        Self {
            pid: process.pid,
            complete: memory.is_whole && !had_loss,
            peak_bytes: peak.total,
            peak_ns: memory.space.peak.at,
            by_role: by_role(&peak.by_role),
            cached_stack_bytes: peak.cached,
            end_bytes: end.total,
            end_by_role: by_role(&end.by_role),
            end_cached_stack_bytes: end.cached,
            arenas: memory.arenas,
            arena_heaps: memory.arena_heaps,
            resident,
            end_resident,
            per_thread: stats.footprints.mean().map(|(bytes, mappings)| ThreadCost {
                bytes,
                mappings,
                resident_bytes: resident_per_thread,
            }),
        }
    }
}

/// What is mapped now, in address order, and then the regions with a role that are gone.
pub(super) fn regions(pid: Pid, space: &AddressSpace) -> Vec<RegionSnapshot> {
    let mut runs: Vec<(Range<u64>, Role, &Rc<Region>, bool)> = Vec::new();
    for (range, span) in space.spans() {
        match runs.last_mut() {
            Some((run, role, region, _))
                if run.end == range.start
                    && *role == span.role()
                    && Rc::ptr_eq(region, &span.region) =>
            {
                run.end = range.end
            }
            _ => runs.push((range.clone(), span.role(), &span.region, true)),
        }
    }
    let current: HashSet<_> = runs.iter().map(|(_, _, region, _)| Rc::as_ptr(region)).collect();
    for region in space.log.iter().filter(|region| {
        !current.contains(&Rc::as_ptr(region)) && std::ptr::eq(region.settled(), &***region)
    }) {
        runs.extend(region.guard.clone().map(|guard| (guard, Role::Guard, region, false)));
        runs.push((region.usable(), region.role(), region, false));
    }
    let describe =
        |(range, role, region, current): (Range<u64>, Role, &Rc<Region>, bool)| RegionSnapshot {
            pid,
            start: Addr(range.start),
            end: Addr(if matches!(region.purpose, Purpose::Stack { .. }) {
                range.end.min(region.block.end)
            } else {
                range.end
            }),
            role,
            owner: region.owner.as_ref().map(|owner| owner.tid()),
            name: format!(
                "{}{}",
                if role == Role::Guard { "guard of the " } else { "" },
                Named(region)
            ),
            current,
            seen_on: match &region.purpose {
                Purpose::FiberStack { seen_on } if role != Role::Guard => {
                    seen_on.borrow().iter().map(|thread| thread.tid()).collect()
                }
                _ => Vec::new(),
            },
        };
    runs.into_iter().map(describe).collect()
}
