//! The table of threads as plain text, once in each interval of the trace's own time.

use std::io::Write;

use anyhow::Result;
use tracer_record::{Fact, Nanos, Record, Sink};

use super::state::Threads;
use super::{Arrangement, Feed, screen};

pub struct Batch<W> {
    out: W,
    feed: Feed,
    threads: Threads,
    interval: Nanos,
    due: Nanos,
}

impl<W: Write> Batch<W> {
    pub fn new(out: W, mut feed: Feed, arrangement: Arrangement, interval: Nanos) -> Self {
        feed.meter.window = interval / 2;
        Self { out, feed, threads: Threads::new(arrangement), interval, due: 0 }
    }

    fn print(&mut self) -> Result<()> {
        let frame = self.feed.frame();
        self.threads.arrange(&frame);
        // A thread that has ended is in the table of its last interval, and in the final one.
        self.threads.rows.retain(|row| row.activity.alive > 0 || frame.is_final);
        for line in screen::plain(&frame, &self.threads) {
            writeln!(self.out, "{}", line.to_string().trim_end())?;
        }
        writeln!(self.out)?;
        Ok(self.out.flush()?)
    }
}

impl<W: Write> Sink for Batch<W> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.feed.record(record)?;
        self.due = self.due.max(self.feed.since.saturating_add(self.interval));
        if record.ts >= self.due || matches!(record.fact, Fact::Finish(_)) {
            // Tables stay at multiples of the interval, however late this Record is.
            let late = record.ts.saturating_sub(self.due) % self.interval;
            self.due = (record.ts - late).saturating_add(self.interval);
            self.print()?;
        }
        Ok(())
    }
}
