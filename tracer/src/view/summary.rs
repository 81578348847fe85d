//! `-c`: strace's table of calls. Times are from entry to exit, as under `strace -w`.

use std::io::Write;

use anyhow::{Result, bail};

use super::text::incomplete;
use crate::model::snapshot::SyscallRow;
use crate::model::{CallTotals, Event, Summary, View, What};

const RULE: &str = "------ ----------- ----------- --------- --------- ----------------";

/// Adds up the calls that reach it, so that it agrees with the lines of the same filter.
pub struct CallSummary<W> {
    out: W,
    totals: CallTotals,
}

impl<W: Write> CallSummary<W> {
    pub fn new(out: W) -> Self {
        Self { out, totals: CallTotals::default() }
    }

    fn write(&mut self, summary: Summary) -> std::io::Result<()> {
        let total = self.totals.sum();
        writeln!(self.out, "% time     seconds  usecs/call     calls    errors syscall\n{RULE}")?;
        for row in self.totals.rows() {
            writeln!(self.out, "{}", line(&row, &total))?;
        }
        writeln!(self.out, "{RULE}\n{}", line(&total, &total))?;
        if summary.is_complete() { Ok(()) } else { writeln!(self.out, "{}", incomplete(summary)) }
    }
}

fn line(SyscallRow { name, calls, errors, time_ns }: &SyscallRow, total: &SyscallRow) -> String {
    let share = *time_ns as f64 * 100.0 / total.time_ns.max(1) as f64;
    let (seconds, micros_per_call) = (*time_ns as f64 / 1e9, time_ns / 1000 / calls.max(&1));
    let errors = if *errors == 0 { String::new() } else { errors.to_string() };
    format!("{share:6.2} {seconds:11.6} {micros_per_call:11} {calls:9} {errors:>9} {name}")
}

impl<W: Write> View for CallSummary<W> {
    fn event(&mut self, event: &Event) -> Result<()> {
        match &event.what {
            What::Begin(session) if session.is_light => {
                bail!("a light trace has no counts of calls; record without --light")
            }
            // As in strace, a call counts when it returns.
            What::Call(call) if call.exit.is_some() => {
                self.totals.add(call.nr, call.duration().unwrap_or(0), call.outcome());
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
