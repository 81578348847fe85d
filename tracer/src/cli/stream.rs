//! `tracer SUBJECT`: annotated events as they happen.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use tracer_analysis::model::{Model, ModelOptions, ThreadFilter, View};
use tracer_capture::live::TracerExit;
use tracer_record::Tid;
use tracer_views::{CallSummary, Column, Dialect, Filter, Filtered, Jsonl, PerThread, Table, Text};

use super::Usage;
use super::output::{Access, Output, Standard};
use super::recording::Recording;
use super::select::{FilterOptions, Select};
use super::show::Show;
use super::subject::{Needs, Subject};
use super::unmatched::Unmatched;

#[derive(Args)]
pub struct Stream {
    /// Write here, or with '|CMD' to a command [default: standard error, or for --from standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add to the end of that file
    #[arg(short = 'A', long = "output-append-mode")]
    appends: bool,
    /// Write each thread's events to FILE.TID
    #[arg(long)]
    output_separately: bool,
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
    /// Sort it by this column [default: total-time]
    #[arg(
        short = 'S',
        long,
        value_name = "COLUMN",
        ignore_case = true,
        hide_possible_values = true
    )]
    summary_sort_by: Option<Column>,
    /// Give it these columns
    #[arg(short = 'U', long, value_name = "COLUMN,...", value_delimiter = ',', ignore_case = true)]
    #[arg(hide_short_help = true)]
    summary_columns: Vec<Column>,
    /// Accepted: its times are always those from entry to exit
    #[arg(short = 'w', long, hide_short_help = true)]
    summary_wall_clock: bool,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    narrow: FilterOptions,
    #[command(flatten)]
    show: Show,
    #[arg(skip)]
    is_strace: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Jsonl,
}

impl Stream {
    pub fn run_as_strace(mut self) -> Result<TracerExit> {
        self.is_strace = true;
        self.subject.do_as_strace();
        self.run()
    }

    pub fn run(self) -> Result<TracerExit> {
        let Self { subject, select, .. } = &self;
        subject.check()?;
        self.warn_of_idle_options();
        let separate_files = self.separate_files()?;
        let mut output =
            self.open(self.output.as_deref().filter(|_| separate_files.is_none()), false)?;
        let view: Box<dyn View> = match separate_files {
            Some(prefix) => Box::new(self.view_for_each_thread(prefix)),
            None => self.view(&output),
        };
        let filter = self.filter();
        let unmatched = Unmatched::new(&filter, select, subject.since());
        let mut recording = self
            .record
            .as_deref()
            .map(|path| Recording::create(path, subject, Some(&output)))
            .transpose()?;
        let needs = Needs {
            scope: filter.clone(),
            ignores_births: !self.follows(),
            separates_threads: true,
            ..recording.as_ref().map_or_else(Needs::default, Recording::needs)
        };
        let wants = ModelOptions {
            events: true,
            thread_names: select.style().names_tasks,
            since: subject.since(),
            ..ModelOptions::default()
        }
        .following_requests_of(&filter.threads);
        let needs = Needs { sums_up: needs.sums_up || wants.statistics, ..needs };
        let mut model = Model::new(wants, (Filtered { filter, view }, unmatched));
        let opened = subject.open(select, needs)?;
        if !subject.is_replay() {
            // People follow this file as it grows.
            output.publish()?;
        }
        if self.is_strace && !subject.is_quiet() {
            // Scripts wait for this line before they go on.
            subject.attached_ids().iter().for_each(|id| eprintln!("strace: Process {id} attached"));
        }
        let exit = match &mut recording {
            Some(recording) => recording.of(opened, &mut model, |_| ())?,
            None => opened.drain(&mut model, |_, _| ())?,
        };
        output.publish()?;
        let (_, unmatched) = &model.view;
        if !self.is_strace {
            unmatched.report();
        }
        Ok(exit)
    }

    fn warn_of_idle_options(&self) {
        let shapes_table = self.summary_sort_by.is_some() || !self.summary_columns.is_empty();
        if shapes_table && !self.summary && !self.summary_only {
            log::warn!("-S and -U have no effect without -c or -C");
        }
        if self.appends && self.output.is_none() {
            log::warn!("-A has no effect without -o");
        }
    }

    fn follows(&self) -> bool {
        !self.is_strace || self.subject.follow > 0
    }

    fn filter(&self) -> Filter {
        let mut filter = self.select.filter(&self.narrow, self.subject.shows_lifecycle());
        if !self.follows() {
            let ids: Vec<_> = self.subject.attached_ids().iter().map(Tid::to_string).collect();
            filter.first_thread_only = self.subject.is_launch();
            if !ids.is_empty() {
                filter.threads = ThreadFilter::new(&ids);
            }
        }
        filter
    }

    /// What the files' names begin with, if each thread is to have a file of its own.
    fn separate_files(&self) -> Result<Option<&Path>> {
        let is_asked = self.output_separately || self.subject.follow > 1;
        let Some(prefix) = self.output.as_deref().filter(|_| is_asked) else { return Ok(None) };
        if self.summary || self.summary_only {
            bail!(Usage("-ff has no one place for the table of -c or -C; use -f".into()));
        }
        if prefix == Path::new("-") || prefix.to_string_lossy().starts_with(['|', '!']) {
            bail!(Usage("-ff writes files; give -o the beginning of their names".into()));
        }
        // The first file is made only once the command runs, which is too late to fail.
        drop(self.open(Some(&prefix.with_added_extension("0")), false)?);
        Ok(Some(prefix))
    }

    fn open(&self, path: Option<&Path>, is_reopened: bool) -> Result<Output> {
        let input = self.subject.input();
        if let Some(path) = path.filter(|_| self.appends || is_reopened) {
            return Output::append(path, input.as_deref());
        }
        let standard = if self.subject.is_replay() { Standard::Out } else { Standard::Err };
        let access = if self.summary_only { Access::ByUmask } else { Access::Private };
        Output::open(path, standard, access, input.as_deref())
    }

    fn view_for_each_thread<'a>(&'a self, prefix: &'a Path) -> impl View + 'a {
        let mut seen = HashSet::new();
        PerThread::new(move |tid: Tid| {
            let path = prefix.with_added_extension(tid.to_string());
            let mut output = self.open(Some(&path), !seen.insert(tid))?;
            output.publish()?;
            Ok(self.view(&output))
        })
    }

    fn view(&self, output: &Output) -> Box<dyn View> {
        let Self { select, .. } = self;
        let text =
            || Text::new(output.writer(), self.show.text_options(select, output, self.dialect()));
        let summary = || CallSummary::new(output.writer(), self.table());
        match self.format {
            Format::Jsonl => Box::new(Jsonl::new(output.writer(), select.style(), select.stacks)),
            Format::Text if self.summary_only => Box::new(summary()),
            Format::Text if self.summary => Box::new((text(), summary())),
            Format::Text => Box::new(text()),
        }
    }

    fn dialect(&self) -> Dialect {
        if !self.is_strace {
            return Dialect::Annotated;
        }
        let has_several = self.subject.follow > 0 || self.subject.attached_ids().len() > 1;
        let is_one_file =
            self.output.is_some() && self.subject.follow < 2 && !self.output_separately;
        Dialect::Strace { always_ids: has_several && is_one_file, follows: self.follows() }
    }

    fn table(&self) -> Table {
        let mut table = Table::default();
        if !self.summary_columns.is_empty() {
            table.columns.clone_from(&self.summary_columns);
        }
        table.sort_by = self.summary_sort_by.unwrap_or(table.sort_by);
        table
    }
}
