//! `tracer record`: Records as they are, into a file.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use tracer_capture::live::TracerExit;
use tracer_recording::redact::Redaction;

use super::Usage;
use super::opened::REDACT_HELP;
use super::progress::Progress;
use super::recording::Recording;
use super::select::Select;
use super::subject::Subject;

#[derive(Args)]
pub struct Record {
    /// The recording to write, by convention NAME.trec; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[arg(long, help = REDACT_HELP)]
    redact: bool,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    select: Select,
}

impl Record {
    pub fn run(self) -> Result<TracerExit> {
        let Self { subject, select, .. } = &self;
        subject.check()?;
        select.warn_of_filters();
        ensure!(
            subject.since() == 0,
            Usage(
                "a recording needs its beginning to give true roles; use --since when you read it"
                    .into()
            )
        );
        let mut recording = Recording::create(&self.output, subject, None)?;
        let opened = subject
            .open(select, recording.needs())?
            .redacted(self.redact.then_some(Redaction::Stored));
        let mut progress = Progress::new();
        let exit =
            recording.of(opened, (), move |recording| progress.update(|| recording.status()))?;
        let level = if recording.lost > 0 { log::Level::Warn } else { log::Level::Info };
        log::log!(level, "recorded {}: {}", self.output.display(), recording.status());
        Ok(exit)
    }
}
