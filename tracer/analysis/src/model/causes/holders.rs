//! The holds of one lock, summed by where they were and what they did.

use std::cmp::Reverse;

use tracer_record::{Nanos, Tid};

use super::link::{Action, Link};
use crate::model::recent_stalls::RecentStalls;
use crate::model::snapshot::HolderRow;

/// This is more than a report has findings of one kind, so it knows when to say that some are left out.
const MAX_ROWS: usize = 96;
const MAX_TIDS: usize = 16;
/// A waiter that only passes the lock on holds it too. Those who have caused less than one part in this
/// many of what the worst has are left out.
const NEGLIGIBLE: Nanos = 20;
/// One hold of this length is listed, however much waiting the lock's many brief holds have caused.
const NEVER_NEGLIGIBLE: Nanos = 50_000_000;

/// The part of one hold during which somebody waited.
pub struct Hold {
    /// What the holder mostly did.
    pub(super) link: Link,
    pub(super) began: Nanos,
    pub(super) length: Nanos,
    pub(super) caused: Nanos,
    pub(super) caused_earlier: Nanos,
}

#[derive(Clone, Default)]
pub struct Holders(Vec<Row>);

#[derive(Clone)]
struct Row {
    /// The hash of the hold's site, or where that is not known the serial of its thread.
    key: u64,
    longest: (Nanos, Link),
    tids: Vec<Tid>,
    holds: u64,
    caused: Nanos,
    caused_earlier: Nanos,
    recent: RecentStalls,
}

impl Holders {
    pub fn add(&mut self, Hold { link, began, length, caused, caused_earlier }: Hold) {
        let site = link.stack.as_ref().and_then(|stack| stack.site_hash());
        let (key, tid) = (site.unwrap_or(link.who.thread.serial), link.who.tid);
        let is_same = |row: &&mut Row| row.key == key && row.longest.1.action.is_like(&link.action);
        let Some(row) = self.0.iter_mut().find(is_same) else {
            if self.0.len() == MAX_ROWS {
                self.0.sort_by_key(|row| Reverse((row.is_long(), row.caused)));
                self.0.pop();
            }
            let mut recent = RecentStalls::default();
            recent.add(began, length, None);
            return self.0.push(Row {
                key,
                longest: (length, link),
                tids: vec![tid],
                holds: 1,
                caused,
                caused_earlier,
                recent,
            });
        };
        row.recent.add(began, length, None);
        row.holds += 1;
        row.caused_earlier = row.caused_earlier.saturating_add(caused_earlier);
        row.caused = row.caused.saturating_add(caused);
        if row.tids.len() < MAX_TIDS && !row.tids.contains(&tid) {
            row.tids.push(tid);
        }
        if length > row.longest.0 {
            row.longest = (length, link);
        }
    }

    /// Most waiting caused first.
    pub fn describe(&self) -> Vec<HolderRow> {
        let least = self.0.iter().map(|row| row.caused).max().unwrap_or(0) / NEGLIGIBLE;
        let mut rows: Vec<_> = self
            .0
            .iter()
            .filter(|row| row.caused.saturating_add(row.caused_earlier) > least || row.is_long())
            .map(Row::describe)
            .collect();
        rows.sort_by_key(|row| Reverse(row.caused_ns));
        rows
    }
}

impl Row {
    fn is_long(&self) -> bool {
        let (length, link) = &self.longest;
        *length >= NEVER_NEGLIGIBLE && !matches!(link.action, Action::Queued)
    }

    fn describe(&self) -> HolderRow {
        let (length, link) = &self.longest;
        HolderRow {
            tid: link.who.tid,
            name: link.who.name().map(|name| name.to_string()),
            task: link.who.task_id(),
            ts: link.began,
            tids: self.tids.clone(),
            stack: link.stack.as_ref().map(|stack| stack.describe_culprit()).unwrap_or_default(),
            doing: link.action.describe(),
            holds: self.holds,
            longest_ns: *length,
            caused_ns: self.caused,
            caused_earlier_ns: self.caused_earlier,
            because: link.because.is_some().then(|| link.to_string()),
            still_held: false,
            is_panicking: link.stack.as_deref().is_some_and(|stack| stack.panic_hook().is_some()),
            recent: self.recent.describe(),
        }
    }
}
