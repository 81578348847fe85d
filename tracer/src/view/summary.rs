//! `-c`: strace's table of calls. Times are from entry to exit, as under `strace -w`.

use std::cmp::Reverse;
use std::io::Write;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::text::incomplete;
use crate::model::{Event, Summary, View, What};
use crate::record::{Nanos, Sysno};
use crate::syscall::{self, Outcome};

const RULE: &str = "------ ----------- ----------- --------- --------- ----------------";

pub struct CallSummary<W> {
    out: W,
    rows: FxHashMap<Sysno, Row>,
}

#[derive(Clone, Copy, Default)]
struct Row {
    time: Nanos,
    calls: u64,
    errors: u64,
}

impl Row {
    fn plus(self, other: Self) -> Self {
        Self {
            time: self.time.saturating_add(other.time),
            calls: self.calls + other.calls,
            errors: self.errors + other.errors,
        }
    }
}

impl<W: Write> CallSummary<W> {
    pub fn new(out: W) -> Self {
        Self { out, rows: FxHashMap::default() }
    }

    fn write(&mut self, summary: Summary) -> std::io::Result<()> {
        let mut rows: Vec<_> =
            self.rows.iter().map(|(&nr, &row)| (syscall::name(nr), row)).collect();
        rows.sort_by_key(|(name, row)| (Reverse(row.time), name.clone()));
        let total = rows.iter().fold(Row::default(), |sum, &(_, row)| sum.plus(row));
        let line = |name: &str, Row { time, calls, errors }| {
            let share = if total.time == 0 { 0.0 } else { time as f64 * 100.0 / total.time as f64 };
            let errors = if errors == 0 { String::new() } else { errors.to_string() };
            format!(
                "{share:6.2} {:11.6} {:11} {calls:9} {errors:>9} {name}",
                time as f64 / 1e9,
                time / 1000 / calls.max(1)
            )
        };
        writeln!(self.out, "% time     seconds  usecs/call     calls    errors syscall\n{RULE}")?;
        rows.iter().try_for_each(|(name, row)| writeln!(self.out, "{}", line(name, *row)))?;
        writeln!(self.out, "{RULE}\n{}", line("total", total))?;
        if summary.is_complete() { Ok(()) } else { writeln!(self.out, "{}", incomplete(summary)) }
    }
}

impl<W: Write> View for CallSummary<W> {
    fn event(&mut self, event: &Event) -> Result<()> {
        match &event.what {
            // As in strace, a call counts when it returns.
            What::Call(call) if call.exit.is_some() => {
                let errors = u64::from(matches!(call.outcome(), Some(Outcome::Error(_))));
                let row = self.rows.entry(call.nr).or_default();
                *row = row.plus(Row { time: call.duration().unwrap_or(0), calls: 1, errors });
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
