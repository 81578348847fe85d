//! `-c`: strace's table of calls. Times are from entry to exit, as under `strace -w`.

use std::cmp::Reverse;
use std::io::Write;

use anyhow::{Result, bail};
use clap::ValueEnum;
use tracer_analysis::model::snapshot::SyscallRow;
use tracer_analysis::model::{CallTotals, Event, Summary, View, Visibility, What};
use tracer_record::Nanos;
use tracer_record::units::Count;

use super::text::incomplete;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Column {
    #[value(alias = "time_percent")]
    TimePercent,
    #[value(aliases = ["time", "total_time", "time-total", "time_total"])]
    TotalTime,
    #[value(aliases = ["shortest", "min_time", "time-min", "time_min"])]
    MinTime,
    #[value(aliases = ["longest", "max_time", "time-max", "time_max"])]
    MaxTime,
    #[value(aliases = ["avg_time", "time-avg", "time_avg"])]
    AvgTime,
    #[value(alias = "count")]
    Calls,
    #[value(alias = "error")]
    Errors,
    #[value(aliases = ["syscall", "syscall-name", "syscall_name"])]
    Name,
    /// Only to sort by
    #[value(alias = "none")]
    Nothing,
}

pub struct Table {
    pub columns: Vec<Column>,
    pub sort_by: Column,
}

impl Default for Table {
    fn default() -> Self {
        use Column::*;
        Self {
            columns: vec![TimePercent, TotalTime, AvgTime, Calls, Errors, Name],
            sort_by: TotalTime,
        }
    }
}

impl Column {
    fn heading_and_width(self) -> (&'static str, usize) {
        match self {
            Self::TimePercent => ("% time", 6),
            Self::TotalTime => ("seconds", 11),
            Self::MinTime => ("shortest", 8),
            Self::MaxTime => ("longest", 8),
            Self::AvgTime => ("usecs/call", 11),
            Self::Calls => ("calls", 9),
            Self::Errors => ("errors", 9),
            Self::Name | Self::Nothing => ("syscall", 16),
        }
    }

    fn figure(self, row: &SyscallRow) -> u64 {
        match self {
            Self::TimePercent | Self::TotalTime => row.time_ns,
            Self::MinTime => row.shortest_ns,
            Self::MaxTime => row.longest_ns,
            Self::AvgTime => row.time_ns / row.calls.max(1),
            Self::Calls => row.calls,
            Self::Errors => row.errors,
            Self::Name | Self::Nothing => 0,
        }
    }

    fn cell(self, row: &SyscallRow, total: Nanos) -> String {
        match (self, self.figure(row)) {
            (Self::TimePercent, time) => {
                format!("{:.2}", time as f64 * 100.0 / total.max(1) as f64)
            }
            (Self::TotalTime | Self::MinTime | Self::MaxTime, time) => {
                format!("{:.6}", time as f64 / 1e9)
            }
            (Self::AvgTime, time) => (time / 1000).to_string(),
            (Self::Errors, 0) => String::new(),
            (Self::Calls | Self::Errors, count) => count.to_string(),
            (Self::Name | Self::Nothing, _) => row.name.clone(),
        }
    }
}

/// Adds up the calls that reach it, so that it agrees with the lines of the same filter.
pub struct CallSummary<W> {
    out: W,
    table: Table,
    totals: CallTotals,
    tampered: u64,
}

impl<W: Write> CallSummary<W> {
    pub fn new(out: W, mut table: Table) -> Self {
        table.columns.retain(|&column| column != Column::Nothing);
        if !table.columns.contains(&Column::Name) {
            table.columns.push(Column::Name);
        }
        Self { out, table, totals: CallTotals::default(), tampered: 0 }
    }

    fn write(&mut self, summary: Summary) -> std::io::Result<()> {
        let (total, mut rows) = (self.totals.sum(), self.totals.rows());
        let sort_by = self.table.sort_by;
        rows.sort_by_cached_key(|row| (Reverse(sort_by.figure(row)), row.name.clone()));
        let rule = |column: Column| "-".repeat(column.heading_and_width().1);
        self.write_line(|column| column.heading_and_width().0.into())?;
        self.write_line(rule)?;
        for row in &rows {
            self.write_line(|column| column.cell(row, total.time_ns))?;
        }
        self.write_line(rule)?;
        self.write_line(|column| column.cell(&total, total.time_ns))?;
        if self.tampered > 0 {
            writeln!(self.out, "-e inject has tampered with {}", Count(self.tampered, "call"))?;
        }
        if summary.is_complete() { Ok(()) } else { writeln!(self.out, "{}", incomplete(summary)) }
    }

    fn write_line(&mut self, cell: impl Fn(Column) -> String) -> std::io::Result<()> {
        let padded = |&column: &Column| match (column, column.heading_and_width().1) {
            (Column::Name, width) => format!("{:<width$}", cell(column)),
            (_, width) => format!("{:>width$}", cell(column)),
        };
        let cells: Vec<_> = self.table.columns.iter().map(padded).collect();
        let line = cells.join(" ");
        let ends_with_name = self.table.columns.last() == Some(&Column::Name);
        writeln!(self.out, "{}", if ends_with_name { line.trim_end() } else { &line })
    }
}

impl<W: Write> View for CallSummary<W> {
    fn event(&mut self, event: &Event) -> Result<()> {
        match &event.what {
            What::Begin(session) if !Visibility::of(session).call_boundaries => {
                bail!("a light trace has no counts of calls; record without --light")
            }
            // As in strace, a call counts when it returns.
            What::Call(call) if call.exit.is_some() => {
                self.totals.add(call.nr, call.duration().unwrap_or(0), call.outcome());
                self.tampered += u64::from(call.tampering.is_any());
            }
            &What::Finish(summary) => self.write(summary)?,
            _ => {}
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }
}
