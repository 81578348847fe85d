//! `tracer record`: Records as they are, into a file.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

use super::Usage;
use super::opened::Opened;
use super::output::{self, Access, Output, Standard};
use super::progress::Progress;
use super::select::Select;
use super::subject::{Needs, Subject};
use crate::record::{self, Fact, Sink};
use crate::recording::Writer;
use crate::source::live::Verdict;
use crate::units::{Bytes, Count};

#[derive(Args)]
pub struct Record {
    /// The recording to write, by convention NAME.trec; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    select: Select,
}

impl Record {
    pub fn run(self) -> Result<Verdict> {
        let Self { subject, select, .. } = &self;
        subject.check()?;
        ensure!(
            subject.since() == 0,
            Usage(
                "a recording needs its beginning to give true roles; use --since when you read it"
                    .into()
            )
        );
        let mut recording = Recording::create(&self.output, subject)?;
        let opened = subject.open(
            select,
            Needs { sums_up: true, ..Needs::default() }.keeping_clear(&recording.output),
        )?;
        let mut progress = Progress::new();
        let verdict =
            recording.of(opened, (), move |recording| progress.update(|| recording.status()))?;
        let level = if recording.lost > 0 { log::Level::Warn } else { log::Level::Info };
        log::log!(level, "recorded {}: {}", self.output.display(), recording.status());
        Ok(verdict)
    }
}

pub struct Recording {
    output: Output,
    writer: Writer<output::Writer>,
    events: u64,
    lost: u64,
}

impl Recording {
    pub fn create(path: &Path, subject: &Subject) -> Result<Self> {
        let output =
            Output::open(Some(path), Standard::Out, Access::Private, subject.input().as_deref())?;
        output.refuse_terminal()?;
        let writer = Writer::new(output.writer())?;
        // A full disk is to be found out before the command starts.
        output.writer().flush()?;
        Ok(Self { output, writer, events: 0, lost: 0 })
    }

    /// Records the whole trace, which `also` gets too.
    pub fn of(
        &mut self,
        opened: Opened,
        also: impl Sink,
        mut between: impl FnMut(&Self),
    ) -> Result<Verdict> {
        self.output.publish_if_new()?;
        let verdict =
            opened.drain(&mut (&mut *self, also), move |_, (recording, _)| between(recording));
        let verdict = verdict.inspect_err(|_| self.output.salvage())?;
        self.output.publish()?;
        Ok(verdict)
    }

    fn status(&self) -> String {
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
    fn record(&mut self, record: &record::Record<'_>) -> Result<()> {
        match record.fact {
            Fact::Lost { count, .. } => self.lost = self.lost.saturating_add(count),
            ref fact => self.events += u64::from(fact.is_event()),
        }
        self.writer.record(record)
    }
}
