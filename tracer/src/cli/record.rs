//! `tracer record`: Records as they are, into a file.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::Usage;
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

struct Recorder {
    writer: Writer<output::Writer>,
    events: u64,
    lost: u64,
}

impl Sink for Recorder {
    #[inline]
    fn record(&mut self, record: &record::Record<'_>) -> Result<()> {
        match record.fact {
            Fact::Lost { count, .. } => self.lost = self.lost.saturating_add(count),
            ref fact => self.events += u64::from(fact.is_event()),
        }
        self.writer.record(record)
    }
}

impl Recorder {
    fn status(&self) -> String {
        format!(
            "{}, {}, {} lost",
            Count(self.events, "event"),
            Bytes(self.writer.bytes_written),
            self.lost
        )
    }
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
        let mut output = Output::open(
            Some(&self.output),
            Standard::Out,
            Access::Private,
            subject.input().as_deref(),
        )?;
        output.refuse_terminal()?;
        let mut recorder = Recorder { writer: Writer::new(output.writer())?, events: 0, lost: 0 };
        std::io::Write::flush(&mut output.writer())?;
        let opened = subject.open(
            select,
            Needs { samples_memory: true, ..Needs::default() }.keeping_clear(&output),
        )?;
        output.publish_if_new()?;
        let mut progress = Progress::new();
        let verdict =
            opened.drain(&mut recorder, |_, recorder| progress.update(|| recorder.status()));
        drop(progress);
        let verdict = verdict.inspect_err(|_| output.salvage())?;
        output.publish()?;
        let level = if recorder.lost > 0 { log::Level::Warn } else { log::Level::Info };
        log::log!(level, "recorded {}: {}", self.output.display(), recorder.status());
        Ok(verdict)
    }
}
