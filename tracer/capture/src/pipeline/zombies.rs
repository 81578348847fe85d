//! Counts the children that have ended and that nobody has waited for.
//!
//! The calls do not tell: a light trace sees few, and the kernel reaps by itself where `SIGCHLD` is ignored.

use std::collections::BTreeMap;

use anyhow::Result;
use tracer_procfs as procfs;
use tracer_record::{Fact, Nanos, Pid, Record};

use super::{Next, Stage};
use crate::Clock;
use crate::pace::Pace;

/// A parent has this long to wait for its child. It is also the least time between two looks.
const GRACE: Nanos = 100_000_000;
const MAX_WATCHED: usize = 1 << 15;

pub struct Zombies {
    clock: Clock,
    pace: Pace,
    /// Each process that may not have been reaped, and when it has ended.
    ended: Vec<(Pid, Nanos)>,
    /// The counts by parent that were last passed on.
    told: BTreeMap<Pid, u64>,
    next_look: Nanos,
}

impl Zombies {
    pub fn new(clock: Clock, pace: Pace) -> Self {
        Self { clock, pace, ended: Vec::new(), told: BTreeMap::new(), next_look: 0 }
    }

    fn look(&mut self, ts: Nanos, next: &mut impl Next) -> Result<()> {
        let began = self.clock.now();
        let mut counts: BTreeMap<_, _> = self.told.keys().map(|&parent| (parent, 0)).collect();
        self.ended.retain(|&(pid, ended)| {
            let count = |parent| *counts.entry(parent).or_default() += 1;
            began.saturating_sub(ended) < GRACE
                || procfs::parent_of_zombie(pid).map(count).is_some()
        });
        for (&pid, &count) in
            counts.iter().filter(|&(pid, count)| self.told.get(pid) != Some(count))
        {
            next.record(&Record { ts, pid, tid: pid, fact: Fact::Zombies { count } })?;
        }
        counts.retain(|_, count| *count > 0);
        self.told = counts;
        let cost = self.clock.now() - began;
        self.next_look = began + self.pace.pause_after_sample(cost, began).max(GRACE);
        Ok(())
    }
}

impl Stage for Zombies {
    #[inline]
    fn record(&mut self, record: &Record<'_>, next: &mut impl Next) -> Result<()> {
        next.record(record)?;
        let &Record { ts, pid, tid, .. } = record;
        match record.fact {
            Fact::End { .. } if tid == pid && self.ended.len() < MAX_WATCHED => {
                self.ended.push((pid, ts))
            }
            Fact::Tick if !self.ended.is_empty() && ts >= self.next_look => self.look(ts, next)?,
            _ => {}
        }
        Ok(())
    }
}
