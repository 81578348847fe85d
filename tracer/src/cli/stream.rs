//! `tracer SUBJECT`: annotated events as they happen.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::output::{Access, Output, Standard};
use super::recording::Recording;
use super::select::{Narrow, Select};
use super::show::Show;
use super::subject::{Needs, Subject};
use super::unmatched::Unmatched;
use crate::model::{Model, View, Wants};
use crate::source::live::TracerExit;
use crate::view::{CallSummary, Filtered, Jsonl, Text};

#[derive(Args)]
pub struct Stream {
    /// Write here [default: standard error, or for --from standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write a recording of the same run
    #[arg(long, value_name = "FILE", conflicts_with = "from")]
    record: Option<PathBuf>,
    /// How to write events
    #[arg(long, default_value = "text")]
    format: Format,
    /// Print only a table of calls, counts and times
    #[arg(short = 'c', long, conflicts_with_all = ["summary", "format", "light"])]
    summary_only: bool,
    /// Print that table after the events
    #[arg(short = 'C', long, conflicts_with_all = ["format", "light"])]
    summary: bool,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    narrow: Narrow,
    #[command(flatten)]
    show: Show,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Jsonl,
}

impl Stream {
    pub fn run(self) -> Result<TracerExit> {
        let Self { subject, select, .. } = &self;
        subject.check()?;
        let standard = if subject.is_replay() { Standard::Out } else { Standard::Err };
        let mut output = Output::open(
            self.output.as_deref(),
            standard,
            if self.summary_only { Access::ByUmask } else { Access::Private },
            subject.input().as_deref(),
        )?;
        let text = || Text::new(output.writer(), self.show.text_options(select, &output));
        let view: Box<dyn View> = match self.format {
            Format::Jsonl => Box::new(Jsonl::new(output.writer(), select.style(), select.stacks)),
            Format::Text if self.summary_only => Box::new(CallSummary::new(output.writer())),
            Format::Text if self.summary => Box::new((text(), CallSummary::new(output.writer()))),
            Format::Text => Box::new(text()),
        };
        let filter = select.filter(&self.narrow, subject.shows_lifecycle());
        let unmatched = Unmatched::new(&filter, subject.since());
        let mut model = Model::new(
            Wants {
                events: true,
                thread_names: self.show.thread_names,
                since: subject.since(),
                ..Wants::default()
            },
            (Filtered { filter, view }, unmatched),
        );
        let mut recording = self
            .record
            .as_deref()
            .map(|path| Recording::create(path, subject, Some(&output)))
            .transpose()?;
        let opened = subject
            .open(select, recording.as_ref().map_or_else(Needs::default, Recording::needs))?;
        if !subject.is_replay() {
            // People follow this file as it grows.
            output.publish()?;
        }
        let exit = match &mut recording {
            Some(recording) => recording.of(opened, &mut model, |_| ())?,
            None => opened.drain(&mut model, |_, _| ())?,
        };
        output.publish()?;
        let (_, unmatched) = &model.view;
        unmatched.report();
        Ok(exit)
    }
}
