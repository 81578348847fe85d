//! The whole timeline, kept within a budget by making it coarser.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashSet;
use tracer_analysis::model::Who;
use tracer_record::{Nanos, Pid};

use super::arrows::Arrow;
use super::detail::{self, Detail, Details};
use super::row::Row;
use crate::timeline::{Job, LaneId};

const MAX_THREADS: usize = 12_000;
/// How many of those lanes may be for tasks and fibers.
const MAX_JOBS: usize = 2000;
const MAX_FLOWS: usize = 50_000;
const MAX_CELLS: usize = 500_000;
const MAX_TEXT_BYTES: usize = 24 << 20;
const MIN_RESOLUTION: Nanos = 1000;

// `make_room` coarsens until the texts take three quarters of their budget. At the coarsest, each row
// is one cell with one text. Those must fit, or it would never return.
const _: () = assert!((MAX_THREADS * 3 + 1) * detail::MAX_BYTES < MAX_TEXT_BYTES / 4 * 3);

#[derive(Default)]
pub struct Sheet {
    /// The rows of each lane, in order of birth.
    pub threads: BTreeMap<LaneId, ThreadRows>,
    pub losses: Row,
    pub details: Details,
    /// The time within which spans are merged, or `None` while each has a cell of its own.
    pub resolution: Option<Nanos>,
    pub threads_left_out: u64,
    jobs: usize,
    pub jobs_left_out: u64,
    /// The arrows from a task's wake to the poll that follows.
    pub flows: Vec<[(LaneId, Nanos); 2]>,
    pub waits: Vec<Arrow>,
    pub flows_left_out: u64,
    /// The serials of the threads in `threads` that have ended.
    ended: FxHashSet<LaneId>,
    /// The serials of the live threads for which there was no room.
    refused: FxHashSet<LaneId>,
    cells: usize,
}

#[derive(Default)]
pub struct ThreadRows {
    pub label: String,
    /// The pid, with the id of the lane's thread or task, or zero for a fiber.
    pub ids: (Pid, u64),
    pub is_job: bool,
    /// The lane's rows, in the order of [`RowKind`].
    pub rows: [Row; 3],
}

#[derive(Clone, Copy)]
pub enum RowKind {
    States,
    Calls,
    Marks,
}

impl Sheet {
    pub fn name(&mut self, who: &Who) {
        let lane = LaneId::of(who);
        if self.refused.contains(&lane) {
            return;
        }
        // A thread that execs takes over its leader's tid, so one that has ended can come back.
        self.ended.remove(&lane);
        if self.threads.len() >= MAX_THREADS && !self.threads.contains_key(&lane) && !self.evict() {
            self.refused.insert(lane);
            self.threads_left_out += 1;
            return;
        }
        let thread = self.threads.entry(lane).or_default();
        thread.label = who.to_string();
        thread.ids = (who.thread.pid, who.tid.into());
    }

    pub fn add_job(&mut self, lane: LaneId, pid: Pid, job: &Job) {
        if self.jobs >= MAX_JOBS || self.threads.len() >= MAX_THREADS {
            self.jobs_left_out += 1;
            return;
        }
        self.jobs += 1;
        let id = if let Job::Task(task) = job { task.id } else { 0 };
        self.threads.insert(
            lane,
            ThreadRows {
                label: job.label(),
                ids: (pid, id),
                is_job: true,
                ..ThreadRows::default()
            },
        );
    }

    pub fn add_flow(&mut self, from: (LaneId, Nanos), to: (LaneId, Nanos)) {
        let (lane, _) = to;
        if self.flows.len() < MAX_FLOWS && self.threads.contains_key(&lane) {
            self.flows.push([from, to]);
        } else {
            self.flows_left_out += 1;
        }
    }

    pub fn add_wait(&mut self, waiter: LaneId, other: LaneId, span: Range<Nanos>) {
        if self.waits.len() < MAX_FLOWS {
            self.waits.push((waiter, other, span));
        } else {
            self.flows_left_out += 1;
        }
    }

    pub fn end(&mut self, who: &Who) {
        if !self.refused.remove(&LaneId::of(who)) {
            self.ended.insert(LaneId::of(who));
        }
    }

    /// Drops some of the ended threads, those with the fewest spans, and says whether there were enough.
    fn evict(&mut self) -> bool {
        const BATCH: usize = MAX_THREADS / 12;
        if self.ended.len() < BATCH {
            return false;
        }
        let ended = self.threads.iter().filter(|(lane, _)| self.ended.contains(lane));
        let spans = |thread: &ThreadRows| thread.rows.iter().map(Row::spans).sum::<u64>();
        let mut ranked: Vec<_> =
            ended.map(|(&lane, thread)| (spans(thread), Reverse(lane))).collect();
        ranked.sort_unstable();
        for (_, Reverse(lane)) in ranked.into_iter().take(BATCH) {
            let rows = self.threads.remove(&lane).into_iter().flat_map(|thread| thread.rows);
            self.cells -= rows.map(|row| row.0.len()).sum::<usize>();
            self.ended.remove(&lane);
            self.threads_left_out += 1;
        }
        true
    }

    /// Adds a span to a thread's row, or with no thread to the losses.
    pub fn add(
        &mut self,
        to: Option<(LaneId, RowKind)>,
        span: Range<Nanos>,
        kind: u8,
        detail: impl FnOnce() -> Detail,
    ) {
        let row = match to {
            None => &mut self.losses,
            Some((lane, row_kind)) => match self.threads.get_mut(&lane) {
                Some(thread) => &mut thread.rows[row_kind as usize],
                None => return,
            },
        };
        let is_new = row.push(span, kind, self.resolution, || self.details.share(detail()));
        self.cells += usize::from(is_new);
        if self.cells > MAX_CELLS || self.details.bytes > MAX_TEXT_BYTES {
            self.make_room();
        }
    }

    fn make_room(&mut self) {
        self.details.drop_unused();
        while self.cells > MAX_CELLS / 4 * 3 || self.details.bytes > MAX_TEXT_BYTES / 4 * 3 {
            let resolution =
                self.resolution.map_or(MIN_RESOLUTION, |finer| finer.saturating_mul(2));
            self.resolution = Some(resolution);
            self.cells = 0;
            let rows = self.threads.values_mut().flat_map(|thread| &mut thread.rows);
            for row in rows.chain([&mut self.losses]) {
                row.coarsen(resolution);
                self.cells += row.0.len();
            }
            self.details.drop_unused();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_spans_or_much_text_make_it_coarser_and_lose_no_count() {
        for (spans, width) in [(MAX_CELLS as u64 * 3 / 2, 0), (80_000, 1000)] {
            let mut sheet = Sheet::default();
            for at in 0..spans {
                sheet.add(None, at * 900..at * 900 + 500, 0, || match width {
                    0 => Detail::default(),
                    _ => format!("{at:é<width$}").into(),
                });
                assert!(sheet.losses.0.len() <= MAX_CELLS && sheet.details.bytes <= MAX_TEXT_BYTES);
            }
            assert_eq!((sheet.losses.spans(), sheet.resolution), (spans, Some(2 * MIN_RESOLUTION)));
        }
    }
}
