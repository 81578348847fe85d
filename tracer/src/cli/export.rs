//! `tracer export`: a trace in a format that other tools read.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use super::Usage;
use super::output::{Access, Output, Standard};
use super::progress::Progress;
use super::select::{Narrow, Select};
use super::show::Show;
use super::subject::{Needs, Subject};
use super::unmatched::Unmatched;
use crate::model::{Model, View, Wants};
use crate::source::live::TracerExit;
use crate::units::Span;
use crate::view::{Filtered, Html, Jsonl, Perfetto, Text, Timeline};

#[derive(Args)]
pub struct Export {
    /// The file to write: .pftrace, .html, .jsonl or .txt; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The format, if the extension does not say
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    narrow: Narrow,
    #[command(flatten)]
    show: Show,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    #[value(aliases = ["pftrace", "perfetto-trace"])]
    Perfetto,
    #[value(alias = "htm")]
    Html,
    Jsonl,
    #[value(alias = "txt")]
    Text,
}

impl Export {
    fn format(&self) -> Result<Format> {
        let by_extension = self
            .output
            .extension()
            .and_then(|extension| Format::from_str(extension.to_str()?, true).ok());
        match self.format.or(by_extension) {
            Some(format) => Ok(format),
            None => bail!(Usage(format!(
                "cannot tell the format of {}; end its name in .pftrace, .html, .jsonl or .txt, or give --format",
                self.output.display()
            ))),
        }
    }

    pub fn run(self) -> Result<TracerExit> {
        let Self { subject, select, .. } = &self;
        subject.check()?;
        let format = self.format()?;
        let mut output = Output::open(
            Some(&self.output),
            Standard::Out,
            Access::Private,
            subject.input().as_deref(),
        )?;
        let (style, since) = (select.style(), subject.since());
        let filter = select.filter(&self.narrow, subject.shows_lifecycle());
        let mut unmatched = Unmatched::new(&filter, since);
        let wants =
            Wants { events: true, task_names: self.show.task_names, since, ..Wants::default() };
        let exit = match format {
            Format::Perfetto => {
                output.refuse_terminal()?;
                let painter = Perfetto::new(output.writer(), style, select.stacks);
                let wants = Wants { gauges: true, prelude: true, ..wants };
                let view = Timeline::new(painter, filter, since);
                self.feed(&mut Model::new(wants, (view, &mut unmatched)), &output)?
            }
            Format::Html => {
                output.refuse_terminal()?;
                let wants = Wants { events: true, prelude: true, ..Wants::report(since) };
                let view = Timeline::new(Html::new(style), filter, since);
                let mut model = Model::new(wants, (view, &mut unmatched));
                let exit = self.feed(&mut model, &output)?;
                model.view.0.painter().write(&model.snapshot(), output.writer())?;
                exit
            }
            Format::Jsonl | Format::Text => {
                let view: Box<dyn View> = if format == Format::Jsonl {
                    Box::new(Jsonl::new(output.writer(), style, select.stacks))
                } else {
                    Box::new(Text::new(output.writer(), self.show.text_options(select, &output)))
                };
                let view = Filtered { filter, view };
                self.feed(&mut Model::new(wants, (view, &mut unmatched)), &output)?
            }
        };
        output.publish()?;
        unmatched.report();
        Ok(exit)
    }

    fn feed(&self, model: &mut Model<impl View>, output: &Output) -> Result<TracerExit> {
        let needs = Needs { sums_up: self.format()? == Format::Html, ..Needs::default() };
        let opened = self.subject.open(&self.select, needs.keeping_clear(output))?;
        let mut progress = (!output.is_terminal()).then(Progress::new);
        opened.drain(model, move |opened, model| {
            let share = opened.progress().map_or(String::new(), |percent| format!(", {percent}%"));
            if let Some(progress) = &mut progress {
                progress.update(|| format!("exported {} of the trace{share}", Span(model.now())));
            }
        })
    }
}
