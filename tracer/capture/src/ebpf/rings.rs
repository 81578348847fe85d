//! Merges the probes' rings by time, so that no message comes out before one that caused it.
//!
//! A probe reads the clock before it takes its place in a ring. So a cause has an earlier time than
//! its effect, and so has all that lies before the cause in its ring. It remains to be sure that the
//! cause is in view: the rings are looked at twice, and nothing later than the first look is taken.

use nix::time::{ClockId, clock_getres};
use tracer_ebpf::config::MAX_RINGS;
use tracer_procfs as procfs;

use super::ring::{Head, Ring};

/// The least size of one ring. A smaller buffer is for a program that is quiet enough not to contend
/// for it.
const SMALLEST_RING: u32 = 32 << 10;

/// How many rings a buffer is to be divided into: one for each CPU, if it can be.
pub fn count(buffer_bytes: u32) -> u32 {
    // A clock that moves only at each tick cannot tell which of two messages came first.
    let is_fine = clock_getres(ClockId::CLOCK_MONOTONIC).is_ok_and(|step| step.tv_nsec() == 1);
    let wanted = if is_fine { procfs::online_cpus().next_power_of_two() } else { 1 };
    wanted.min(buffer_bytes / SMALLEST_RING).clamp(1, MAX_RINGS as u32)
}

pub struct Rings(Vec<Cursor>);

struct Cursor {
    ring: Ring,
    /// The ring's end at the first look, and at the second.
    marked_end: u64,
    visible_end: u64,
    head: Head,
}

impl Cursor {
    /// Looks at the first message. None has a time of zero, so this takes none.
    fn peek(&mut self, out: &mut Vec<u8>) -> Head {
        self.ring.take(self.visible_end, 0, out)
    }

    fn has_unread(&self) -> bool {
        self.ring.start() < self.marked_end
    }
}

impl Rings {
    pub fn new(rings: Vec<Ring>) -> Self {
        let cursor = |ring| Cursor { ring, marked_end: 0, visible_end: 0, head: Head::None };
        Self(rings.into_iter().map(cursor).collect())
    }

    pub fn capacity(&self) -> usize {
        self.0.iter().map(|cursor| cursor.ring.capacity()).sum()
    }

    /// Bytes that are reserved and not yet taken.
    pub fn backlog(&self) -> usize {
        self.0.iter().map(|cursor| (cursor.ring.end() - cursor.ring.start()) as usize).sum()
    }

    /// The merge may not pass a message that another ring still holds. So this notes each ring's end
    /// now, and [`Self::take`] reads up to there. A second pass brings every earlier cause into view.
    pub fn mark_ends(&mut self) {
        for cursor in &mut self.0 {
            cursor.marked_end = cursor.ring.end();
        }
        for cursor in &mut self.0 {
            cursor.visible_end = cursor.ring.end();
        }
    }

    /// Whether any message from before the marked ends is still to be taken.
    pub fn have_unread(&self) -> bool {
        self.0.iter().any(Cursor::has_unread)
    }

    /// Fills `out` with messages from before the marked ends, until it has `enough` bytes or a message is being written.
    pub fn take(&mut self, enough: usize, out: &mut Vec<u8>) {
        out.clear();
        for cursor in &mut self.0 {
            cursor.head = cursor.peek(out);
        }
        while let Some((earliest, until)) = self.next_turn().filter(|_| out.len() < enough) {
            let others_have_unread = self
                .0
                .iter()
                .enumerate()
                .any(|(index, cursor)| index != earliest && cursor.has_unread());
            let cursor = &mut self.0[earliest];
            let room = cursor.ring.start() + (enough - out.len()) as u64;
            let end = if others_have_unread { cursor.visible_end } else { cursor.marked_end };
            cursor.head = match cursor.ring.take(end.min(room), until, out) {
                Head::None => cursor.peek(out),
                head => head,
            };
        }
        for cursor in &self.0 {
            cursor.ring.release();
        }
    }

    /// Throws away what the rings hold now.
    pub fn discard(&mut self) {
        self.mark_ends();
        while self.have_unread() {
            self.take(1 << 20, &mut Vec::new());
        }
    }

    /// The cursor with the earliest message, and the time of the earliest in any other.
    #[inline]
    fn next_turn(&self) -> Option<(usize, u64)> {
        let (mut earliest, mut first, mut second) = (0, u64::MAX, u64::MAX);
        for (index, cursor) in self.0.iter().enumerate() {
            match cursor.head {
                Head::At(ts) if ts < first => {
                    second = first;
                    first = ts;
                    earliest = index;
                }
                Head::At(ts) => second = second.min(ts),
                // An interrupt may have put a cause behind it.
                Head::Busy => return None,
                Head::None => {}
            }
        }
        self.have_unread().then_some((earliest, second))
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
        rings.mark_ends();
        assert_eq!(take(&mut rings, 4096), [1]);
        finish();
        assert_eq!(take(&mut rings, 4096), [2, 3, 4]);
        assert!(!rings.have_unread());
    }

    #[test]
    fn an_effect_seen_only_at_the_second_look_waits_for_its_cause() {
        let mut rings = rings(2);
        rings.0[1].ring.reserve(1)();
        rings.mark_ends();
        // Both are sent after the second look at ring 0, and before that at ring 1.
        rings.0[0].ring.reserve(2)();
        rings.0[1].ring.reserve(3)();
        rings.0[1].visible_end = rings.0[1].ring.end();
        assert_eq!(take(&mut rings, 4096), [1]);
        rings.mark_ends();
        assert_eq!(take(&mut rings, 4096), [2, 3]);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(256))]
        #[test]
        fn messages_come_out_once_each_and_in_order(
            sends in prop::collection::vec((0..4usize, any::<bool>()), 0..200),
            enough in 1..200usize,
        ) {
            let (mut rings, mut taken) = (rings(4), Vec::new());
            for (ts, &(cursor, drains)) in (1..).zip(&sends) {
                rings.0[cursor].ring.reserve(ts)();
                if drains {
                    rings.mark_ends();
                    taken.extend(take(&mut rings, enough));
                }
            }
            rings.mark_ends();
            while rings.have_unread() {
                taken.extend(take(&mut rings, enough));
            }
            prop_assert_eq!(taken, (1..=sends.len() as u64).collect::<Vec<_>>());
            prop_assert_eq!(rings.backlog(), 0);
        }
    }
}
