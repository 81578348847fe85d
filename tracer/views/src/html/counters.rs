//! Threads and memory over time: a curve of all processes together, and for each process the two
//! moments that its table shows.

use rustc_hash::FxHashMap;
use serde::Serialize;
use tracer_analysis::model::{Gauges, Role};
use tracer_record::{Nanos, Pid};

const MAX_POINTS: usize = 4000;
/// The most ended processes that are kept for their tables. The largest stay.
const MAX_ENDED: usize = 64;
/// glibc maps twice an arena's size and trims it at once. A peak has to outlast such a moment.
pub const MIN_PEAK_DURATION: Nanos = 10_000_000;

type ByRole = [u64; Role::MEMORY_ROLES];

#[derive(Default)]
pub struct Counters {
    /// Each point holds until the next. Those within `resolution` of each other have become their
    /// largest.
    pub points: Vec<Point>,
    resolution: Nanos,
    live: FxHashMap<Pid, Process>,
    ended: Vec<(Pid, Process)>,
    sums: Sums,
}

#[derive(Clone, Copy, Serialize)]
pub struct Point {
    ts: Nanos,
    threads: u64,
    /// These are `None` while they are not known.
    anonymous: Option<u64>,
    mapped: Option<u64>,
}

/// The totals of the live processes.
#[derive(Default)]
struct Sums {
    threads: u64,
    anonymous: u64,
    mapped: u64,
    /// How many processes have had their memory measured, and how many have an unknown address space.
    measured: u64,
    unknown: u64,
}

impl Sums {
    fn change(&mut self, gauges: &Gauges, by: fn(u64, u64) -> u64) {
        self.threads = by(self.threads, gauges.threads.into());
        self.anonymous = by(self.anonymous, gauges.anonymous_bytes.unwrap_or(0));
        self.mapped = by(self.mapped, gauges.by_role.as_ref().map_or(0, total));
        self.measured = by(self.measured, gauges.anonymous_bytes.is_some().into());
        self.unknown = by(self.unknown, gauges.by_role.is_none().into());
    }
}

#[derive(Default)]
pub struct Process {
    now: Gauges,
    since: Nanos,
    /// The moment with the most threads, and of such moments the longest.
    pub fullest: Option<Moment>,
    /// The largest address space that has lasted for a whole period of [`MIN_PEAK_DURATION`].
    largest: Option<ByRole>,
    /// When the present period began, and the smallest address space since then.
    period: Option<(Nanos, ByRole)>,
}

#[derive(Clone, Copy)]
pub struct Moment {
    pub threads: u32,
    length: Nanos,
    pub by_role: ByRole,
}

fn total(by_role: &ByRole) -> u64 {
    by_role.iter().fold(0, |sum, &bytes| sum.saturating_add(bytes))
}

impl Process {
    /// A process that lived for less than [`MIN_PEAK_DURATION`] has only its fullest moment.
    pub fn peak(&self) -> Option<ByRole> {
        self.largest.into_iter().chain(self.fullest.map(|it| it.by_role)).max_by_key(total)
    }

    /// Notes that the process's gauges have held until `ts`.
    fn hold_until(&mut self, ts: Nanos) {
        let since = std::mem::replace(&mut self.since, ts);
        let Some(by_role) = self.now.by_role else {
            self.period = None;
            return;
        };
        let moment =
            Moment { threads: self.now.threads, length: ts.saturating_sub(since), by_role };
        if self
            .fullest
            .is_none_or(|old| (moment.threads, moment.length) > (old.threads, old.length))
        {
            self.fullest = Some(moment);
        }
        let (began, least) = self.period.take().unwrap_or((since, by_role));
        let least = std::cmp::min_by_key(least, by_role, total);
        let lasted = if moment.length >= MIN_PEAK_DURATION {
            by_role
        } else if ts.saturating_sub(began) >= MIN_PEAK_DURATION {
            least
        } else {
            self.period = Some((began, least));
            return;
        };
        self.largest = self.largest.into_iter().chain([lasted]).max_by_key(total);
    }
}

impl Counters {
    pub fn update(&mut self, pid: Pid, ts: Nanos, gauges: &Gauges) {
        if let Some(process) = self.live.get_mut(&pid) {
            process.hold_until(ts);
            self.sums.change(&process.now, u64::wrapping_sub);
        }
        self.live.entry(pid).or_insert(Process { since: ts, ..Process::default() }).now = *gauges;
        self.sums.change(gauges, u64::wrapping_add);
        self.plot(ts);
    }

    pub fn end(&mut self, pid: Pid, ts: Nanos) {
        let Some(mut process) = self.live.remove(&pid) else { return };
        process.hold_until(ts);
        self.sums.change(&process.now, u64::wrapping_sub);
        self.plot(ts);
        self.ended.push((pid, process));
        if self.ended.len() > 2 * MAX_ENDED {
            self.ended.sort_by_key(|(_, it)| std::cmp::Reverse(it.peak().as_ref().map(total)));
            self.ended.truncate(MAX_ENDED);
        }
    }

    pub fn finish(&mut self, ts: Nanos) {
        self.live.values_mut().for_each(|process| process.hold_until(ts));
    }

    pub fn process(&self, pid: Pid) -> Option<&Process> {
        let ended = || self.ended.iter().rfind(|(own, _)| *own == pid).map(|(_, it)| it);
        self.live.get(&pid).or_else(ended)
    }

    fn plot(&mut self, ts: Nanos) {
        let Sums { threads, anonymous, mapped, measured, unknown } = self.sums;
        self.points.push(Point {
            ts: ts.max(self.points.last().map_or(0, |last| last.ts)),
            threads,
            anonymous: (measured > 0).then_some(anonymous),
            mapped: (unknown == 0).then_some(mapped),
        });
        if self.points.len() > MAX_POINTS {
            self.coarsen();
        }
    }

    fn coarsen(&mut self) {
        while self.points.len() > MAX_POINTS / 2 {
            self.resolution = self.resolution.saturating_mul(2).max(1000);
            let period = |point: &Point| point.ts / self.resolution;
            let groups = self.points.chunk_by(|a, b| period(a) == period(b));
            // The last of a group stays too, since it is what holds afterwards.
            let merged = groups.flat_map(|group| match *group {
                [first, .., last] => vec![group.iter().fold(first, Point::largest), last],
                _ => group.to_vec(),
            });
            self.points = merged.collect();
        }
    }
}

impl Point {
    fn largest(self, other: &Self) -> Self {
        Self {
            ts: self.ts,
            threads: self.threads.max(other.threads),
            anonymous: self.anonymous.max(other.anonymous),
            mapped: self.mapped.max(other.mapped),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gauges(threads: u32, role: Role, bytes: u64) -> Gauges {
        let mut by_role = ByRole::default();
        by_role[role as usize] = bytes;
        Gauges { threads, by_role: Some(by_role), anonymous_bytes: None }
    }

    #[test]
    fn a_peak_has_to_last() {
        let mut counters = Counters::default();
        counters.update(1, 0, &gauges(2, Role::Stack, 2));
        counters.update(1, MIN_PEAK_DURATION, &gauges(1, Role::Anon, 128));
        counters.update(1, MIN_PEAK_DURATION + 5000, &gauges(1, Role::Arena, 64));
        counters.end(1, 3 * MIN_PEAK_DURATION);
        let process = counters.process(1).unwrap();
        assert_eq!(process.peak(), gauges(1, Role::Arena, 64).by_role);
        assert_eq!(process.fullest.map(|moment| total(&moment.by_role)), Some(2));
    }

    #[test]
    fn a_long_curve_keeps_its_highest_point_and_its_last() {
        let mut counters = Counters::default();
        for at in 0..50_000 {
            let threads = if at == 777 { 99 } else { at % 5 + 1 };
            counters.update(1, u64::from(at) * 3000, &gauges(threads, Role::Stack, 1));
        }
        let threads = || counters.points.iter().map(|point| point.threads);
        assert!(counters.points.len() <= MAX_POINTS);
        assert_eq!((threads().max(), threads().next_back()), (Some(99), Some(5)));
    }
}
