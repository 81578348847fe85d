//! Calls, errors and time for each system call. `-c` and the report both add them up here.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tracer_record::{FoldedCalls, Nanos, Sysno};
use tracer_syscall::{self as syscall, Outcome};

use super::snapshot::SyscallRow;

/// A program can make up any number. Past this many rows, the rest share that of call -1.
const MAX_ROWS: usize = 1024;

#[derive(Clone, Default)]
pub struct CallTotals(FxHashMap<Sysno, Row>);

#[derive(Clone, Copy, Default)]
struct Row {
    calls: u64,
    errors: u64,
    time: Nanos,
    shortest: Option<Nanos>,
    longest: Nanos,
}

impl Row {
    #[inline]
    fn add(&mut self, more: Self) {
        self.calls = self.calls.saturating_add(more.calls);
        self.errors = self.errors.saturating_add(more.errors);
        self.time = self.time.saturating_add(more.time);
        self.shortest = self.shortest.into_iter().chain(more.shortest).min();
        self.longest = self.longest.max(more.longest);
    }

    fn describe(&self, name: String) -> SyscallRow {
        let Self { calls, errors, time: time_ns, shortest, longest } = *self;
        SyscallRow {
            name,
            calls,
            errors,
            time_ns,
            shortest_ns: shortest.unwrap_or(0),
            longest_ns: longest,
        }
    }
}

impl CallTotals {
    /// `outcome` is `None` for a call that never returned.
    #[inline]
    pub fn add(&mut self, nr: Sysno, time: Nanos, outcome: Option<Outcome>) {
        let errors = matches!(outcome, Some(Outcome::Error(_))).into();
        self.add_row(nr, Row { calls: 1, errors, time, shortest: Some(time), longest: time });
    }

    pub(crate) fn add_folded(&mut self, folded: &FoldedCalls) {
        let &FoldedCalls { nr, calls, errors, time, shortest, longest, .. } = folded;
        self.add_row(nr, Row { calls, errors, time, shortest: Some(shortest), longest });
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (&nr, &row) in &other.0 {
            self.add_row(nr, row);
        }
    }

    #[inline]
    fn add_row(&mut self, nr: Sysno, more: Row) {
        let has_room = self.0.len() < MAX_ROWS || self.0.contains_key(&nr);
        self.0.entry(if has_room { nr } else { Sysno::Native(u32::MAX) }).or_default().add(more);
    }

    /// All calls together.
    pub fn sum(&self) -> SyscallRow {
        let mut sum = Row::default();
        for &row in self.0.values() {
            sum.add(row);
        }
        sum.describe("total".into())
    }

    /// Most time first.
    pub fn rows(&self) -> Vec<SyscallRow> {
        let describe = |(&nr, row): (&Sysno, &Row)| row.describe(syscall::name(nr).into());
        let mut rows: Vec<_> = self.0.iter().map(describe).collect();
        rows.sort_by_cached_key(|row| (Reverse(row.time_ns), row.name.clone()));
        rows
    }
}
