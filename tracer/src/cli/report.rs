//! `tracer report`: findings and totals, once the trace has ended.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use tracer_analysis::comparison::Comparison;
use tracer_analysis::findings::Diagnosis;
use tracer_analysis::model::{Model, ModelOptions, Snapshot};
use tracer_capture::live::TracerExit;
use tracer_record::TriggerCause;
use tracer_record::units::Span;
use tracer_views::report::{self, Section};

use super::gate::{self, Gate};
use super::kind::Allow;
use super::output::{Access, Color, Output, Standard, refuse_to_replace};
use super::progress::Progress;
use super::select::{Select, Threads};
use super::subject::{Needs, Subject};
use super::unmatched::{warn_of_endpoints, warn_of_task, warn_of_thread};

#[derive(Args)]
pub struct Report {
    /// Write here [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write JSON. On standard output, the command's own output goes to standard error instead
    #[arg(long)]
    json: bool,
    /// Only these sections
    #[arg(long, value_name = "SECTION", value_delimiter = ',')]
    only: Vec<Section>,
    /// Sum the threads that share a name
    #[arg(long)]
    group: bool,
    /// Show every section, and every row of every table
    #[arg(long)]
    all: bool,
    /// When to use colour; auto honours NO_COLOR
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: Color,
    /// Compare with this recording of an earlier run
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    allow: Allow,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    gate: Gate,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    select: Select,
}

impl Report {
    pub fn run(self) -> Result<TracerExit> {
        let Self { subject, select, .. } = &self;
        subject.check()?;
        self.gate.check(self.baseline.is_some())?;
        refuse_to_replace(self.output.as_deref(), self.baseline.as_deref())?;
        let mut output = Output::open(
            self.output.as_deref(),
            Standard::Out,
            Access::ByUmask,
            subject.input().as_deref(),
        )?;
        let wants = ModelOptions {
            threads: self.threads.filter(),
            ..ModelOptions::report(subject.since())
        };
        let baseline =
            self.baseline.as_ref().map(|path| subject.sum_up_baseline(path, &wants, None));
        let baseline = baseline.transpose()?;
        select.warn_of_filters();
        let needs = Needs::summing_up(self.threads.filter());
        let opened =
            subject.open(select, if self.json { needs.keeping_clear(&output) } else { needs })?;
        let mut model = Model::new(wants, ());
        let mut progress = Progress::new();
        let exit = opened.drain(&mut model, move |opened, model| {
            progress.update(|| match opened.progress() {
                Some(percent) => format!("read {percent}%"),
                None => format!("traced {}; Ctrl-C reports on it so far", Span(model.now())),
            });
        })?;
        let diagnosis = Diagnosis::allowing(model.snapshot(), &self.allow.allowed);
        for glob in self.threads.filter().each() {
            if !diagnosis
                .snapshot
                .threads
                .iter()
                .any(|thread| glob.matches(thread.name.as_ref(), thread.tid))
            {
                warn_of_thread(&glob);
            }
        }
        let snapshot = &diagnosis.snapshot;
        if snapshot.analyses.tasks.futures.is_empty() && snapshot.syscalls.is_empty() {
            snapshot.chosen_tasks.iter().copied().for_each(warn_of_task);
        }
        if self.threads.filter().chooses_endpoints()
            && snapshot.analyses.time.requests.endpoints.is_empty()
        {
            warn_of_endpoints();
        }
        let comparison = baseline
            .as_ref()
            .map(|baseline| Comparison::of(baseline, snapshot).with_file(self.baseline.as_deref()));
        let report = report::Report {
            brief_with: self.brief_with(snapshot),
            comparison: comparison.as_ref(),
            diagnosis: &diagnosis,
            only: &self.only,
            by_name: self.group,
            all_rows: self.all,
            width: output.width(),
            palette: output.palette(self.color),
        };
        if self.json {
            report.write_json(output.writer())
        } else {
            report.write_text(output.writer())
        }?;
        output.publish()?;

        let failures = self.gate.failures(&diagnosis, &self.allow.allowed, baseline.as_ref());
        for failure in &failures {
            log::error!("{failure}");
        }
        // A command's own failure comes first.
        let is_failed = !failures.is_empty() && exit == TracerExit::Status(0);
        Ok(if is_failed { TracerExit::Status(gate::FAILED) } else { exit })
    }

    /// An option that is about one section brings that section with it.
    fn brief_with(&self, snapshot: &Snapshot) -> Option<Vec<Section>> {
        let is_for_request =
            snapshot.triggers.iter().any(|it| it.cause == TriggerCause::SlowRequest);
        let implied = [
            (Section::Tasks, self.select.polls || !snapshot.chosen_tasks.is_empty()),
            (Section::Threads, self.group || self.threads.names_threads()),
            (Section::Requests, self.threads.filter().chooses_endpoints() || is_for_request),
            (Section::Faults, snapshot.faults.is_some()),
        ];
        let sections =
            implied.into_iter().filter(|(_, is_implied)| *is_implied).map(|(section, _)| section);
        (self.only.is_empty() && !self.all).then(|| sections.collect())
    }
}
