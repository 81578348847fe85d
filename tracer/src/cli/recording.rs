//! A recording that is being made, by `record` or by `--record`.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use tracer_capture::live::TracerExit;
use tracer_record::units::{Bytes, Count};
use tracer_record::{Fact, Record, Sink};
use tracer_recording::Writer;

use super::Usage;
use super::opened::Opened;
use super::output::{self, Access, Output, Standard};
use super::subject::{Needs, Subject};

pub struct Recording {
    output: Output,
    writer: Writer<output::Writer>,
    events: u64,
    pub lost: u64,
}

impl Recording {
    /// Opens the file. `events` is where the same run is streamed to, if anywhere.
    pub fn create(path: &Path, subject: &Subject, events: Option<&Output>) -> Result<Self> {
        let output =
            Output::open(Some(path), Standard::Out, Access::Private, subject.input().as_deref())?;
        output.refuse_terminal()?;
        ensure!(
            !events.is_some_and(|events| events.collides_with(&output)),
            Usage(format!(
                "the events and the recording would both go to {}; give -o and --record a file each",
                path.display()
            ))
        );
        let writer = Writer::new(output.writer())?;
        // A full disk is to be found out before the command starts.
        output.writer().flush()?;
        Ok(Self { output, writer, events: 0, lost: 0 })
    }

    pub fn needs(&self) -> Needs {
        Needs { sums_up: true, ..Needs::default() }.keeping_clear(&self.output)
    }

    /// Records the whole trace, which `also` gets too.
    pub fn of(
        &mut self,
        opened: Opened,
        also: impl Sink,
        mut between: impl FnMut(&Self),
    ) -> Result<TracerExit> {
        self.output.publish_if_new()?;
        self.output.salvage_if_interrupted();
        let exit =
            opened.drain(&mut (&mut *self, also), move |_, (recording, _)| between(recording));
        if exit.is_err() {
            self.output.salvage();
            return exit;
        }
        self.output.publish()?;
        exit
    }

    pub fn status(&self) -> String {
        format!(
            "{}, {}, {} lost",
            Count(self.events, "event"),
            Bytes(self.writer.bytes_written),
            self.lost
        )
    }
}

impl Sink for Recording {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        match record.fact {
            Fact::Lost { count, .. } => self.lost = self.lost.saturating_add(count),
            ref fact => self.events += u64::from(fact.is_event()),
        }
        self.writer.record(record)
    }
}
