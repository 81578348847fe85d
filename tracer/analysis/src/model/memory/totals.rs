//! What a process's memory costs: each thread's share of the address space, and what is resident.

use std::ops::Range;

use tracer_record::{Nanos, Prot, Resident};

use super::describe::by_role;
use super::region::{Purpose, Region, len};
use super::space::AddressSpace;
use crate::model::role::Role;
use crate::model::snapshot::{MemorySnapshot, ResidentSample, ThreadCost};

#[derive(Default)]
pub struct ProcessTotals {
    /// The stacks and the alt-stacks that spawned threads were given, guards included.
    stacks: u64,
    stack_bytes: u64,
    stack_mappings: u64,
    largest: Option<Sample>,
    latest: Option<Sample>,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Nanos,
    threads: u32,
    by_role: [u64; Role::MEMORY_ROLES],
}

impl ProcessTotals {
    pub fn count_footprint(&mut self, region: &Region, space: &AddressSpace) {
        let is_spawned_threads =
            region.owner.as_ref().is_some_and(|owner| owner.tid() != owner.pid);
        let is_own_mapping =
            matches!(region.purpose, Purpose::Stack { .. } | Purpose::AltStack { host: None });
        if !is_spawned_threads || !is_own_mapping {
            return;
        }
        self.stacks += u64::from(region.role() == Role::Stack);
        self.stack_bytes = self.stack_bytes.saturating_add(len(&region.block));
        // A guard made by madvise splits nothing, and lets the stack merge with its neighbours.
        if space.at(region.block.start).is_some_and(|(_, span)| span.prot == Prot::NONE) {
            self.stack_mappings += 2;
        }
    }

    pub fn sample_resident(
        &mut self,
        ts: Nanos,
        resident: &Resident,
        threads: u32,
        space: &AddressSpace,
    ) {
        let mut sample = Sample { at: ts, threads, by_role: [0; Role::MEMORY_ROLES] };
        for (area, bytes) in distinct_areas(resident) {
            sample.share_out(area, bytes, space);
        }
        self.latest = Some(sample);
        if self.largest.is_none_or(|largest| largest.total() <= sample.total()) {
            self.largest = Some(sample);
        }
    }

    pub fn describe(&self, out: &mut MemorySnapshot) {
        out.resident = self.largest.map(Sample::describe);
        out.end_resident = self.latest.map(Sample::describe);
        out.per_thread = self.stack_bytes.checked_div(self.stacks).map(|bytes| ThreadCost {
            bytes,
            mappings: (self.stack_mappings + self.stacks / 2) / self.stacks,
            resident_bytes: self.largest.and_then(Sample::stack_bytes_per_thread),
        });
    }
}

/// The kernel lists areas a piece at a time, and after each goes on from the address where it
/// stopped. An area that has grown past that address meanwhile is listed again, whole. So of areas
/// that overlap, only the last counts.
fn distinct_areas(resident: &Resident) -> Vec<(Range<u64>, u64)> {
    let mut areas: Vec<(Range<u64>, u64)> = Vec::new();
    for &(start, length, bytes) in &resident.areas {
        while areas.last().is_some_and(|(earlier, _)| earlier.end > start) {
            areas.pop();
        }
        areas.push((start..start.saturating_add(length), bytes.min(length)));
    }
    areas
}

impl Sample {
    /// The kernel merges neighbouring areas. Where one spans roles, its pages are shared out by size.
    fn share_out(&mut self, area: Range<u64>, mut resident: u64, space: &AddressSpace) {
        let open = || space.within(area.clone()).filter(|(_, span)| !span.is_closed());
        let mut bytes_left: u64 = open().map(|(range, _)| len(&range)).sum();
        for (range, span) in open() {
            let share =
                (u128::from(resident) * u128::from(len(&range)) / u128::from(bytes_left)) as u64;
            self.add(span.role(), share);
            bytes_left -= len(&range);
            resident -= share;
        }
        self.add(Role::Anon, resident);
    }

    fn add(&mut self, role: Role, bytes: u64) {
        let sum = &mut self.by_role[role as usize];
        *sum = sum.saturating_add(bytes);
    }

    fn total(&self) -> u64 {
        self.by_role.iter().fold(0, |sum, &bytes| sum.saturating_add(bytes))
    }

    fn stack_bytes_per_thread(self) -> Option<u64> {
        let bytes = self.by_role[Role::Stack as usize]
            .saturating_add(self.by_role[Role::AltStack as usize]);
        (self.threads > 1).then(|| bytes / u64::from(self.threads))
    }

    fn describe(self) -> ResidentSample {
        ResidentSample { at_ns: self.at, bytes: self.total(), by_role: by_role(&self.by_role) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_area_that_is_listed_again_as_it_grows_counts_once() {
        let areas = vec![(0, 10, 10), (100, 20, 20), (100, 30, 30), (100, 40, 35), (140, 10, 0)];
        assert_eq!(
            distinct_areas(&Resident { areas }),
            [(0..10, 10), (100..140, 35), (140..150, 0)]
        );
    }
}
