//! Merges the probes' rings by time, so that no message comes out before one that caused it.
//!
//! A probe reads the clock before it takes its place in a ring. So a cause has an earlier time than
//! its effect, and so has all that lies before the cause in its ring. It remains to be sure that the
//! cause is in view: the rings are looked at twice, and nothing later than the first look is taken.

use nix::time::{ClockId, clock_getres};
use tracer_ebpf::config::MAX_RINGS;

use super::ring::{Head, Ring};
use crate::source::procfs;

/// A smaller buffer is for a program that is quiet enough not to contend for it.
const SMALLEST_RING: u32 = 32 << 10;

/// How many rings a buffer is to be divided into: one for each CPU, if it can be.
pub fn count(buffer_bytes: u32) -> u32 {
    // A clock that moves only at each tick cannot tell which of two messages came first.
    let is_fine = clock_getres(ClockId::CLOCK_MONOTONIC).is_ok_and(|step| step.tv_nsec() == 1);
    let wanted = if is_fine { procfs::online_cpus().next_power_of_two() } else { 1 };
    wanted.min(buffer_bytes / SMALLEST_RING).clamp(1, MAX_RINGS as u32)
}

pub struct Rings(Vec<Lane>);

struct Lane {
    ring: Ring,
    /// The ring's end at the first look, and at the second.
    owed: u64,
    in_view: u64,
    head: Head,
}

impl Lane {
    fn owes(&self) -> bool {
        self.ring.start() < self.owed
    }
}

impl Rings {
    pub fn new(rings: Vec<Ring>) -> Self {
        let lane = |ring| Lane { ring, owed: 0, in_view: 0, head: Head::None };
        Self(rings.into_iter().map(lane).collect())
    }

    pub fn capacity(&self) -> usize {
        self.0.iter().map(|lane| lane.ring.capacity()).sum()
    }

    /// Bytes that are reserved and not yet taken.
    pub fn backlog(&self) -> usize {
        self.0.iter().map(|lane| (lane.ring.end() - lane.ring.start()) as usize).sum()
    }

    /// From now on, what the rings hold at this moment is owed.
    pub fn look(&mut self) {
        self.0.iter_mut().for_each(|lane| lane.owed = lane.ring.end());
        self.0.iter_mut().for_each(|lane| lane.in_view = lane.ring.end());
    }

    pub fn owe_any(&self) -> bool {
        self.0.iter().any(Lane::owes)
    }

    /// Fills `out` with what is owed, until it has `enough` bytes or a message is being written.
    pub fn take(&mut self, enough: usize, out: &mut Vec<u8>) {
        out.clear();
        self.0.iter_mut().for_each(|lane| lane.head = lane.ring.take(lane.in_view, 0, out));
        while let Some((earliest, until)) = self.next_turn().filter(|_| out.len() < enough) {
            let others_owe =
                self.0.iter().enumerate().any(|(index, lane)| index != earliest && lane.owes());
            let lane = &mut self.0[earliest];
            let room = lane.ring.start() + (enough - out.len()) as u64;
            let end = if others_owe { lane.in_view } else { lane.owed };
            lane.head = match lane.ring.take(end.min(room), until, out) {
                Head::None => lane.ring.take(lane.in_view, 0, out),
                head => head,
            };
        }
        self.0.iter().for_each(|lane| lane.ring.release());
    }

    /// Throws away what the rings hold now.
    pub fn discard(&mut self) {
        self.look();
        while self.owe_any() {
            self.take(1 << 20, &mut Vec::new());
        }
    }

    /// The lane with the earliest message, and the time of the earliest in any other.
    #[inline]
    fn next_turn(&self) -> Option<(usize, u64)> {
        let (mut earliest, mut first, mut second) = (0, u64::MAX, u64::MAX);
        for (index, lane) in self.0.iter().enumerate() {
            match lane.head {
                Head::At(ts) if ts < first => (earliest, first, second) = (index, ts, first),
                Head::At(ts) => second = second.min(ts),
                // An interrupt may have put a cause behind it.
                Head::Busy => return None,
                Head::None => {}
            }
        }
        self.owe_any().then_some((earliest, second))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::ring::messages;
    use super::*;

    fn rings(count: usize) -> Rings {
        Rings::new((0..count).map(|_| Ring::mock(4096)).collect())
    }

    fn take(rings: &mut Rings, enough: usize) -> Vec<u64> {
        let mut bytes = Vec::new();
        rings.take(enough, &mut bytes);
        messages(&bytes).map(|message| u64::from_ne_bytes(message.try_into().unwrap())).collect()
    }

    #[test]
    fn a_message_that_is_being_written_holds_up_every_ring() {
        let mut rings = rings(2);
        rings.0[0].ring.reserve(1)();
        let finish = rings.0[0].ring.reserve(2);
        rings.0[0].ring.reserve(3)();
        rings.0[1].ring.reserve(4)();
        rings.look();
        assert_eq!(take(&mut rings, 4096), [1]);
        finish();
        assert_eq!(take(&mut rings, 4096), [2, 3, 4]);
        assert!(!rings.owe_any());
    }

    #[test]
    fn an_effect_seen_only_at_the_second_look_waits_for_its_cause() {
        let mut rings = rings(2);
        rings.0[1].ring.reserve(1)();
        rings.look();
        // Both are sent after the second look at ring 0, and before that at ring 1.
        rings.0[0].ring.reserve(2)();
        rings.0[1].ring.reserve(3)();
        rings.0[1].in_view = rings.0[1].ring.end();
        assert_eq!(take(&mut rings, 4096), [1]);
        rings.look();
        assert_eq!(take(&mut rings, 4096), [2, 3]);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn messages_come_out_once_each_and_in_order(
            sends in prop::collection::vec((0..4usize, any::<bool>()), 0..200),
            enough in 1..200usize,
        ) {
            let (mut rings, mut taken) = (rings(4), Vec::new());
            for (ts, &(lane, drains)) in (1..).zip(&sends) {
                rings.0[lane].ring.reserve(ts)();
                if drains {
                    rings.look();
                    taken.extend(take(&mut rings, enough));
                }
            }
            rings.look();
            while rings.owe_any() {
                taken.extend(take(&mut rings, enough));
            }
            prop_assert_eq!(taken, (1..=sends.len() as u64).collect::<Vec<_>>());
            prop_assert_eq!(rings.backlog(), 0);
        }
    }
}
