//! Totals for one process.

use std::rc::Rc;

use super::pauses::Broadcasts;
use crate::model::calls::OpenCall;
use crate::model::memory::{AddressSpace, Purpose, Region, len};
use crate::model::state::Process;
use crate::model::{Role, Thread};
use crate::record::{Nanos, Prot, Resident};
use crate::syscall::nr;

const MAX_SENDERS: usize = 16;
const MAX_GAPS: usize = 1024;
/// Signals closer together than this are one round, sent to several threads.
const ROUND: Nanos = 500_000;

#[derive(Default)]
pub struct ProcessStats {
    pub began: Nanos,
    pub peak_threads: u32,
    /// Threads that are running or runnable now, and the time spent at each such number.
    pub demand: u32,
    pub(super) demand_since: Nanos,
    pub(super) time_at_demand: Vec<Nanos>,

    pub spawns: u64,
    pub reused_stacks: u64,
    pub first_spawn: Option<Nanos>,
    pub last_spawn: Nanos,
    /// Of the threads that have ended by themselves.
    pub lifetimes: super::Histogram,
    pub footprints: Footprints,
    /// Spawns that the kernel refused, and the last errno.
    pub refusals: Option<(u64, i32)>,

    pub senders: Vec<Sender>,
    pub broadcasts: Broadcasts,
    pub largest_resident: Option<ResidentByRole>,
    pub latest_resident: Option<ResidentByRole>,
}

/// The stacks and the alt-stacks that threads were given, guards included.
#[derive(Default)]
pub struct Footprints {
    stacks: u64,
    bytes: u64,
    mappings: u64,
}

impl Footprints {
    pub fn add(&mut self, region: &Region, space: &AddressSpace) {
        let is_spawned_threads =
            region.owner.as_ref().is_some_and(|owner| owner.tid() != owner.pid);
        if is_spawned_threads
            && matches!(region.purpose, Purpose::Stack { .. } | Purpose::AltStack { host: None })
        {
            self.stacks += u64::from(region.role() == Role::Stack);
            self.bytes = self.bytes.saturating_add(len(&region.block));
            // A guard made by madvise splits nothing, and lets the stack merge with its neighbours.
            let is_split =
                space.at(region.block.start).is_some_and(|(_, span)| span.prot == Prot::NONE);
            self.mappings += if is_split { 2 } else { 0 };
        }
    }

    /// Bytes and mappings a thread.
    pub fn mean(&self) -> Option<(u64, u64)> {
        Some((
            self.bytes.checked_div(self.stacks)?,
            (self.mappings + self.stacks / 2) / self.stacks,
        ))
    }
}

/// One of the process's own threads, sending it one signal.
pub struct Sender {
    pub signo: i32,
    pub thread: Rc<Thread>,
    pub count: u64,
    last: Nanos,
    pub gaps: Vec<Nanos>,
}

#[derive(Clone, Copy)]
pub struct ResidentByRole {
    pub at: Nanos,
    pub threads: u32,
    pub by_role: [u64; Role::MEMORY_ROLES],
}

impl ResidentByRole {
    pub fn total(&self) -> u64 {
        self.by_role.iter().fold(0, |sum, &bytes| sum.saturating_add(bytes))
    }
}

impl ProcessStats {
    pub fn new(ts: Nanos) -> Self {
        Self { began: ts, demand_since: ts, ..Self::default() }
    }

    pub fn change_demand(&mut self, ts: Nanos, is_more: bool) {
        add_at(&mut self.time_at_demand, self.demand, ts.saturating_sub(self.demand_since));
        self.demand = if is_more { self.demand + 1 } else { self.demand.saturating_sub(1) };
        self.demand_since = self.demand_since.max(ts);
    }

    /// Entry N is the time during which N threads wanted a CPU.
    pub fn time_at_demand(&self, now: Nanos) -> Vec<Nanos> {
        let mut times = self.time_at_demand.clone();
        add_at(&mut times, self.demand, now.saturating_sub(self.demand_since));
        times
    }

    pub fn count_spawn(&mut self, ts: Nanos, stack: Option<&Region>) {
        self.spawns += 1;
        self.reused_stacks += u64::from(stack.is_some_and(|stack| {
            matches!(stack.purpose, Purpose::Stack { reused: Some(true), .. })
        }));
        self.first_spawn.get_or_insert(ts);
        self.last_spawn = ts;
    }

    /// `call` failed for want of resources.
    pub fn count_refusal(&mut self, call: &OpenCall, errno: i32) {
        let is_for_a_stack = call.nr == nr::MMAP && call.args[3] & libc::MAP_STACK as u64 != 0;
        if is_for_a_stack || matches!(call.nr, nr::CLONE | nr::CLONE3) {
            self.refusals = Some((self.refusals.map_or(0, |(count, _)| count) + 1, errno));
        }
    }

    pub fn count_signal(&mut self, ts: Nanos, signo: i32, by: &Rc<Thread>) {
        if let Some(sender) = self
            .senders
            .iter_mut()
            .find(|sender| sender.signo == signo && Rc::ptr_eq(&sender.thread, by))
        {
            sender.count += 1;
            let gap = ts.saturating_sub(sender.last);
            if gap >= ROUND {
                sender.last = ts;
                sender.gaps.extend((sender.gaps.len() < MAX_GAPS).then_some(gap));
            }
        } else if self.senders.len() < MAX_SENDERS {
            self.senders.push(Sender {
                signo,
                thread: by.clone(),
                count: 1,
                last: ts,
                gaps: Vec::new(),
            });
        }
    }
}

fn add_at(times: &mut Vec<Nanos>, demand: u32, time: Nanos) {
    let index = demand as usize;
    if times.len() <= index {
        times.resize(index + 1, 0);
    }
    times[index] = times[index].saturating_add(time);
}

impl Process {
    /// The kernel merges neighbouring areas. Where one spans roles, its pages are shared out by size.
    pub fn sample_resident(&mut self, ts: Nanos, sample: &Resident) {
        let memory = &self.image.borrow().memory;
        let mut by_role = [0u64; Role::MEMORY_ROLES];
        for &(start, length, resident) in &sample.areas {
            let open = || {
                memory
                    .space
                    .within(start..start.saturating_add(length))
                    .filter(|(_, span)| !span.is_closed())
            };
            let (mut bytes_left, mut resident_left) =
                (open().map(|(range, _)| len(&range)).sum::<u64>(), resident);
            for (range, span) in open() {
                let share = (u128::from(resident_left) * u128::from(len(&range))
                    / u128::from(bytes_left)) as u64;
                (bytes_left, resident_left) = (bytes_left - len(&range), resident_left - share);
                by_role[span.role() as usize] = by_role[span.role() as usize].saturating_add(share);
            }
            by_role[Role::Anon as usize] =
                by_role[Role::Anon as usize].saturating_add(resident_left);
        }
        if memory.is_whole {
            let sample = ResidentByRole { at: ts, threads: self.live, by_role };
            self.stats.latest_resident = Some(sample);
            if self.stats.largest_resident.is_none_or(|largest| largest.total() <= sample.total()) {
                self.stats.largest_resident = Some(sample);
            }
        }
    }
}
