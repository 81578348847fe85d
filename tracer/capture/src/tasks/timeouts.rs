//! Follows one task's timers from census to census, to tell one that it will end on from one that repeats.

use std::hash::BuildHasher;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use rustc_hash::{FxBuildHasher, FxHashSet};
use tracer_emulator::Memory;
use tracer_record::Nanos;

use crate::runtimes::tokio::{Cell, Wait};

/// A task may go from one timer to another this many times, as from a delay to a request's timeout.
const MOST_CHANGES: u8 = 2;
const MAX_LOOPS: usize = 4096;

#[derive(Default)]
pub struct Timeout {
    /// The latest deadline that was seen, and a hash of the awaits that led to it.
    latest: Option<(Duration, u64)>,
    changes: u8,
    /// The task has set a timer again. Its deadlines then say nothing of when it will end.
    repeats: bool,
    /// It has just done so at the same place.
    is_in_loop: bool,
}

impl Timeout {
    /// The earliest deadline among `waits`, on the monotonic clock, unless the task repeats its timers.
    pub fn see(
        &mut self,
        memory: &impl Memory,
        cell: Option<&Cell>,
        waits: &[Wait],
    ) -> Option<Duration> {
        let timers =
            waits.iter().filter_map(|wait| Some((wait.deadline?.read(memory, cell)?, wait)));
        let (deadline, wait) = timers.min_by_key(|&(deadline, _)| deadline)?;
        let place = FxBuildHasher.hash_one(&wait.chain);
        if let Some((before, place_before)) = self.latest.replace((deadline, place))
            && before != deadline
        {
            self.changes = self.changes.saturating_add(1);
            self.is_in_loop = place == place_before;
            self.repeats |= self.is_in_loop || self.changes > MOST_CHANGES;
        }
        (!self.repeats).then_some(deadline)
    }

    /// Among many tasks few are examined twice, so a timer that one has set in a loop counts as such for all.
    /// Says whether this task is now known to repeat.
    pub fn share(&mut self, loops: &mut FxHashSet<u64>) -> bool {
        let Some((_, place)) = self.latest else { return false };
        if std::mem::take(&mut self.is_in_loop) && loops.len() < MAX_LOOPS {
            loops.insert(place);
        }
        self.repeats = self.repeats || loops.contains(&place);
        self.repeats
    }
}

/// From now until `deadline`, or zero if that has passed.
pub fn time_left(deadline: Duration) -> Option<Nanos> {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).ok()?;
    deadline.saturating_sub(now.into()).as_nanos().try_into().ok()
}
