//! The history of one thread or CPU, in bounded room.
//!
//! Each change of state leaves a mark with the running totals of time in each mode, so the shares of
//! any span are the difference of two look-ups, whatever the zoom. A full lane drops marks, more of
//! them the older they are. The totals at those that stay are still exact: the recent past keeps
//! every switch, and the rest blurs into averages.

use std::ops::Range;
use std::sync::Arc;

use tracer_record::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Running,
    Runnable,
    /// Blocked on a lock that another thread holds.
    Contending,
    Blocked,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Running, Self::Runnable, Self::Contending, Self::Blocked];
}

/// A number for each [`Mode`].
pub type Shares = [u64; 4];

#[derive(Clone, Copy, Debug, Default)]
struct Mark {
    ts: Nanos,
    totals: Shares,
    /// How many times the thread has stopped running. The count wraps.
    switches: u32,
    /// From here on: a thread's CPU, or the tid on a CPU.
    partner: u32,
}

/// A clone shares the marks until the next change.
#[derive(Clone, Debug, Default)]
pub struct Lane {
    marks: Arc<Vec<Mark>>,
    /// How many threads are in each mode since the last mark.
    pub level: Shares,
    /// No mark from this time on has been dropped.
    pub exact_since: Nanos,
}

/// The time between two changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub span: Range<Nanos>,
    pub mode: Option<Mode>,
    pub partner: u32,
}

impl Lane {
    /// From `ts` on the lane is in `mode`, or in none that we know.
    #[inline]
    pub fn enter(&mut self, ts: Nanos, mode: Option<Mode>, partner: u32, room: usize) {
        self.set_level(ts, Mode::ALL.map(|each| u64::from(Some(each) == mode)), partner, room);
    }

    #[inline]
    pub fn set_level(&mut self, ts: Nanos, level: Shares, partner: u32, room: usize) {
        let last = self.marks.last().copied().unwrap_or(Mark { ts, ..Mark::default() });
        let ts = ts.max(last.ts);
        let has_stopped = level[Mode::Running as usize] < self.level[Mode::Running as usize];
        let switches = last.switches.wrapping_add(has_stopped.into());
        let mark = Mark { ts, totals: self.beyond(&last, ts), switches, partner };
        self.level = level;
        if self.marks.len() >= room {
            self.thin(ts, room);
        }
        Arc::make_mut(&mut self.marks).push(mark);
    }

    fn beyond(&self, last: &Mark, ts: Nanos) -> Shares {
        std::array::from_fn(|mode| {
            last.totals[mode].saturating_add(self.level[mode].saturating_mul(ts - last.ts))
        })
    }

    /// Keeps the newest half of `room` whole, and at most a quarter of it for all that is older.
    #[cold]
    fn thin(&mut self, now: Nanos, room: usize) {
        let (old, new) = self.marks.split_at(self.marks.len() - room / 2);
        let mut kept = Vec::with_capacity(room);
        // A gap may grow to one part in this many of its age.
        let mut sharpness = room as u64 / 16;
        loop {
            kept.clear();
            kept.push(old[0]);
            for (mark, next) in old.iter().zip(&self.marks[1..]).skip(1) {
                let gap = next.ts - kept[kept.len() - 1].ts;
                if gap.saturating_mul(sharpness) > now - mark.ts {
                    kept.push(*mark);
                } else {
                    self.exact_since = self.exact_since.max(next.ts);
                }
            }
            if kept.len() <= room / 4 {
                break;
            }
            sharpness /= 2;
        }
        kept.extend_from_slice(new);
        self.marks = Arc::new(kept);
    }

    /// The marks on either side of `ts`.
    fn around(&self, ts: Nanos) -> Option<(&Mark, Option<&Mark>)> {
        let after = self.marks.partition_point(|mark| mark.ts <= ts);
        Some((&self.marks[after.checked_sub(1)?], self.marks.get(after)))
    }

    fn totals(&self, ts: Nanos) -> Shares {
        match self.around(ts) {
            None => Shares::default(),
            Some((last, None)) => self.beyond(last, ts),
            Some((from, Some(to))) => std::array::from_fn(|mode| {
                let (gone, length) = (ts - from.ts, to.ts - from.ts);
                from.totals[mode]
                    + match to.totals[mode] - from.totals[mode] {
                        // Where no mark was dropped, a thread's lane needs no division.
                        0 => 0,
                        gain if gain == length => gone,
                        gain => (u128::from(gain) * u128::from(gone) / u128::from(length)) as u64,
                    }
            }),
        }
    }

    /// The time in each mode.
    pub fn shares(&self, span: &Range<Nanos>) -> Shares {
        let (from, to) = (self.totals(span.start), self.totals(span.end));
        std::array::from_fn(|mode| to[mode].saturating_sub(from[mode]))
    }

    /// Adds to each of `sums` the shares of its span. The spans follow on from each other.
    pub fn add_shares(&self, spans: &[Range<Nanos>], sums: &mut [Shares]) {
        let mut from = spans.first().map_or(Shares::default(), |span| self.totals(span.start));
        for (span, sum) in spans.iter().zip(sums) {
            let to = self.totals(span.end);
            *sum = std::array::from_fn(|mode| {
                sum[mode].saturating_add(to[mode].saturating_sub(from[mode]))
            });
            from = to;
        }
    }

    pub fn switches(&self, span: &Range<Nanos>) -> u64 {
        let by = |ts| self.around(ts).map_or(0, |(mark, _)| mark.switches);
        by(span.end).wrapping_sub(by(span.start)).into()
    }

    /// The stretch around `ts`. There is none before the first mark, or where single switches are no
    /// longer known.
    pub fn stretch(&self, ts: Nanos, edge: Nanos) -> Option<Stretch> {
        let (mark, next) = self.around(ts).filter(|_| ts >= self.exact_since)?;
        let shares = next.map_or(self.level, |next| self.shares(&(mark.ts..next.ts)));
        Some(Stretch {
            span: mark.ts..next.map_or(edge.max(mark.ts), |next| next.ts),
            mode: Mode::ALL.into_iter().find(|&mode| shares[mode as usize] > 0),
            partner: mark.partner,
        })
    }

    pub fn change_after(&self, ts: Nanos) -> Option<Nanos> {
        self.marks.get(self.marks.partition_point(|mark| mark.ts <= ts)).map(|mark| mark.ts)
    }

    pub fn change_before(&self, ts: Nanos) -> Option<Nanos> {
        self.around(ts.checked_sub(1)?).map(|(mark, _)| mark.ts)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn thinning_bounds_the_room_and_keeps_totals_and_the_recent_past(
            steps in prop::collection::vec((0..4usize, 0..30u32), 1..2000),
        ) {
            const ROOM: usize = 128;
            let (mut lane, mut now, mut truth) = (Lane::default(), 0, Shares::default());
            let mut stretches = Vec::new();
            for (mode, magnitude) in steps {
                lane.enter(now, Some(Mode::ALL[mode]), 7, ROOM);
                let span = now..now + (1 << magnitude);
                truth[mode] += span.end - now;
                now = span.end;
                stretches.push(Stretch { span, mode: Some(Mode::ALL[mode]), partner: 7 });
                prop_assert!(lane.marks.len() <= ROOM);
            }
            prop_assert_eq!(lane.shares(&(0..now)), truth);
            for (age, stretch) in stretches.into_iter().rev().enumerate() {
                let found = lane.stretch(stretch.span.start, now);
                prop_assert!(found == Some(stretch) || (found.is_none() && age >= ROOM / 2));
            }
        }
    }
}
