//! An address space as a snapshot has it.

use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

use tracer_record::Pid;

use super::image::Image;
use super::note::Named;
use super::region::{Purpose, Region};
use super::space::AddressSpace;
use crate::model::role::Role;
use crate::model::snapshot::{Addr, ByRole, MemorySnapshot, RegionSnapshot};

pub fn by_role(bytes: &[u64; Role::MEMORY_ROLES]) -> ByRole {
    Role::ALL.iter().copied().zip(*bytes).filter(|&(_, bytes)| bytes > 0).collect()
}

pub fn totals(pid: Pid, image: &Image) -> MemorySnapshot {
    let (peak, end) = (&image.space.peak, &image.space.totals);
    MemorySnapshot {
        pid,
        complete: image.is_complete && !image.has_had_gaps,
        peak_bytes: peak.totals.bytes,
        peak_ns: peak.at,
        by_role: by_role(&peak.totals.by_role),
        cached_stack_bytes: peak.totals.cached,
        end_bytes: end.bytes,
        end_by_role: by_role(&end.by_role),
        end_cached_stack_bytes: end.cached,
        arenas: image.arenas,
        arena_heaps: image.arena_heaps,
        ..MemorySnapshot::default()
    }
}

/// Neighbouring bytes of one region that have one role.
struct Run<'a> {
    range: Range<u64>,
    role: Role,
    region: &'a Rc<Region>,
    is_current: bool,
}

/// What is mapped now, in address order, and then the regions with a role that are gone.
pub fn regions(pid: Pid, space: &AddressSpace) -> Vec<RegionSnapshot> {
    let mut runs: Vec<Run<'_>> = Vec::new();
    for (range, span) in space.spans() {
        if let Some(run) = runs.last_mut()
            && run.range.end == range.start
            && run.role == span.role()
            && Rc::ptr_eq(run.region, &span.region)
        {
            run.range.end = range.end;
        } else {
            runs.push(Run {
                range: range.clone(),
                role: span.role(),
                region: &span.region,
                is_current: true,
            });
        }
    }
    let current: HashSet<_> = runs.iter().map(|run| Rc::as_ptr(run.region)).collect();
    for region in &space.log {
        // One that turned out to be something else is listed as that.
        if current.contains(&Rc::as_ptr(region)) || region.became.get().is_some() {
            continue;
        }
        if let Some(guard) = region.guard.clone() {
            runs.push(Run { range: guard, role: Role::Guard, region, is_current: false });
        }
        runs.push(Run { range: region.usable(), role: region.role(), region, is_current: false });
    }
    runs.iter().map(|run| run.describe(pid)).collect()
}

impl Run<'_> {
    fn describe(&self, pid: Pid) -> RegionSnapshot {
        let Self { range, role, region, is_current } = self;
        let is_guard = *role == Role::Guard;
        // A stack is given the spare bytes of its last page, which libc does not count.
        let end = match region.purpose {
            Purpose::Stack { .. } => range.end.min(region.block.end),
            _ => range.end,
        };
        let seen_on = match &region.purpose {
            Purpose::FiberStack { seen_on } if !is_guard => {
                seen_on.borrow().iter().map(|thread| thread.tid()).collect()
            }
            _ => Vec::new(),
        };
        RegionSnapshot {
            pid,
            start: Addr(range.start),
            end: Addr(end),
            role: *role,
            owner: region.owner.as_ref().map(|owner| owner.tid()),
            name: format!("{}{}", if is_guard { "guard of the " } else { "" }, Named(region)),
            current: *is_current,
            seen_on,
        }
    }
}
