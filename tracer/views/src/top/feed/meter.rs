//! Turns a snapshot's totals into what happened lately.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tracer_analysis::model::Snapshot;
use tracer_analysis::model::snapshot::ThreadSnapshot;
use tracer_record::Nanos;

use crate::top::SECOND;

/// What one thread or several did between two times.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    from: Nanos,
    to: Nanos,
    /// The time for which each thread was there, summed.
    pub alive: Nanos,
    /// The times and switches, or `None` where switches cannot be seen.
    counts: Option<Counts>,
}

/// Indexed by the constants of [`Activity`].
type Counts = [u64; 5];

impl Activity {
    pub const RUNNING: usize = 0;
    pub const RUNNABLE: usize = 1;
    pub const BLOCKED: usize = 2;
    pub const VOLUNTARY: usize = 3;
    pub const INVOLUNTARY: usize = 4;

    /// The thread's activity over its whole life.
    pub fn of(thread: &ThreadSnapshot, now: Nanos) -> Self {
        let (from, to) = (thread.began_ns, thread.ended_ns.unwrap_or(now));
        Self { from, to, alive: to.saturating_sub(from), counts: counts(thread) }
    }

    pub fn plus(self, other: Self) -> Self {
        match (self.alive, other.alive) {
            (0, _) => other,
            (_, 0) => self,
            _ => Self {
                from: self.from.min(other.from),
                to: self.to.max(other.to),
                alive: self.alive.saturating_add(other.alive),
                counts: combine(self.counts, other.counts, u64::saturating_add),
            },
        }
    }

    /// After a loss a sleeping thread's time is in no state, and its zeros would be a guess.
    fn known(&self) -> Option<Counts> {
        let seen =
            |counts: &Counts| counts[..=Self::BLOCKED].iter().any(|&time| time > self.alive / 100);
        self.counts.filter(|counts| self.alive > 0 && seen(counts))
    }

    pub fn percent(&self, time: usize) -> Option<f64> {
        let counts = self.known()?;
        Some((100.0 * counts[time] as f64 / self.alive as f64).min(100.0))
    }

    pub fn per_second(&self, switches: usize) -> Option<f64> {
        let counts = self.known()?;
        Some(counts[switches] as f64 * SECOND as f64 / (self.to - self.from) as f64)
    }
}

fn counts(thread: &ThreadSnapshot) -> Option<Counts> {
    Some([
        thread.running_ns?,
        thread.runnable_ns?,
        thread.blocked_ns?,
        thread.voluntary?,
        thread.involuntary?,
    ])
}

fn combine(a: Option<Counts>, b: Option<Counts>, by: fn(u64, u64) -> u64) -> Option<Counts> {
    a.zip(b).map(|(a, b)| std::array::from_fn(|index| by(a[index], b[index])))
}

#[derive(Default)]
struct Reading {
    at: Nanos,
    events: u64,
    threads: FxHashMap<u64, Counts>,
}

pub struct Meter {
    /// "Lately" is since the newest reading that is at least this old.
    pub window: Nanos,
    readings: VecDeque<Reading>,
}

impl Meter {
    pub fn new(since: Nanos) -> Self {
        Self { window: SECOND, readings: [Reading { at: since, ..Reading::default() }].into() }
    }

    pub fn start_at(&mut self, since: Nanos) {
        self.readings = Self::new(since).readings;
    }

    /// Each thread's activity, and the events a second: lately, or in the end over the whole trace.
    pub fn read(
        &mut self,
        now: Nanos,
        snapshot: &Snapshot,
        is_final: bool,
    ) -> (Vec<Activity>, Option<u64>) {
        while self.readings.get(1).is_some_and(|next| now.saturating_sub(next.at) >= self.window) {
            self.readings.pop_front();
        }
        let base = &self.readings[0];
        let lately = |thread: &ThreadSnapshot| {
            let life = Activity::of(thread, now);
            let (from, before) = (life.from.max(base.at), base.threads.get(&thread.serial));
            let before = before.copied().unwrap_or_default();
            let counts = combine(life.counts, Some(before), u64::saturating_sub);
            Activity { from, to: life.to, alive: life.to.saturating_sub(from), counts }
        };
        let recent = snapshot.threads.iter().map(lately).collect();
        let (events, span) = if is_final {
            (snapshot.events, snapshot.duration_ns)
        } else {
            (snapshot.events.saturating_sub(base.events), now.saturating_sub(base.at))
        };
        let rate = (u128::from(events) * u128::from(SECOND)).checked_div(span.into());

        if self.readings.back().is_some_and(|last| now.saturating_sub(last.at) >= self.window / 8) {
            let threads = snapshot.threads.iter();
            let threads = threads.filter_map(|thread| Some((thread.serial, counts(thread)?)));
            let reading = Reading { at: now, events: snapshot.events, threads: threads.collect() };
            self.readings.push_back(reading);
        }
        (recent, rate.map(|rate| rate as u64))
    }
}
