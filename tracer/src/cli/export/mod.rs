//! `tracer export`: a trace in a format that other tools read.

mod profile;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use tracer_analysis::findings::Allowance;
use tracer_analysis::model::{Model, ModelOptions, View};
use tracer_capture::live::TracerExit;
use tracer_record::Nanos;
use tracer_record::units::Span;
use tracer_recording::redact::Redaction;
use tracer_views::profile::{Grouping, Weight};
use tracer_views::{Filter, Filtered};

use super::Usage;
use super::kind::Allow;
use super::opened::REDACT_HELP;
use super::output::{Access, Output, Standard, refuse_to_replace};
use super::progress::Progress;
use super::select::{FilterOptions, Select};
use super::show::Show;
use super::subject::{Needs, Subject};
use super::unmatched::Unmatched;

/// Declares each of these files, and lists the `FORMAT` in it.
macro_rules! formats {
    ($($file:ident,)*) => {
        $(mod $file;)*

        const FORMATS: &[Format] = &[$($file::FORMAT,)*];
    };
}

formats! {
    perfetto,
    html,
    jsonl,
    text,
    folded,
    svg,
    pprof,
    firefox,
}

/// A format of export. `--format` and a file's extension each take any of its names.
struct Format {
    name: &'static str,
    extension: &'static str,
    aliases: &'static [&'static str],
    /// Whether the format has stacks with a `--weight`, and no events.
    is_profile: bool,
    write: fn(&Job<'_>) -> Result<TracerExit>,
}

#[derive(Args)]
pub struct Export {
    #[arg(short, long, value_name = "FILE", help = format!("The file to write: {}; - is standard output", extensions()))]
    output: PathBuf,
    /// The format, if the extension does not say
    #[arg(long, value_parser = format_parser())]
    format: Option<&'static Format>,
    /// What a stack weighs in a profile [default: cpu]
    #[arg(long, value_name = "WHAT")]
    weight: Option<Weight>,
    /// What each stack of a profile begins with [default: thread]
    #[arg(long, value_name = "WHAT")]
    group_by: Option<Grouping>,
    /// On a page, in a flame graph or in folded stacks, show the change since this recording of an earlier run
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[arg(long, help = REDACT_HELP)]
    redact: bool,
    /// Keep the contents of buffers, the arguments of commands and the environment, which a page otherwise leaves out
    #[arg(long, conflicts_with = "redact")]
    no_redact: bool,
    #[command(flatten)]
    allow: Allow,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    narrow: FilterOptions,
    #[command(flatten)]
    show: Show,
}

impl Export {
    pub fn run(self) -> Result<TracerExit> {
        let Self { subject, select, show, .. } = &self;
        subject.check()?;
        let Some(format) = self.format.or_else(|| Format::of(&self.output)) else {
            bail!(Usage(format!(
                "cannot tell the format of {}; end its name in {}, or give --format",
                self.output.display(),
                extensions()
            )));
        };
        let for_a_profile =
            self.weight.and(Some("--weight")).or(self.group_by.and(Some("--group-by")));
        if let Some(option) = for_a_profile.filter(|_| !format.is_profile) {
            bail!(Usage(format!(
                "{option} is for a profile, and {} is none; drop it, or export to .svg",
                format.name
            )));
        }
        if self.weight.is_some_and(Weight::is_of_totals) && format.name == firefox::FORMAT.name {
            bail!(Usage("that --weight has no times, which the Firefox Profiler needs; export to .svg, .folded or .pb.gz".into()));
        }
        if self.baseline.is_some() && !matches!(format.name, "svg" | "folded" | "html") {
            bail!(Usage(format!(
                "{} cannot show a --baseline; export to .html, .svg or .folded, or use `tracer report`",
                format.name
            )));
        }
        if !self.allow.allowed.is_empty() && format.name != html::FORMAT.name {
            log::warn!(
                "--allow has no effect, since {} has no findings; export to .html",
                format.name
            );
        }
        refuse_to_replace(Some(&self.output), self.baseline.as_deref())?;
        let mut output = Output::open(
            Some(&self.output),
            Standard::Out,
            Access::Private,
            subject.input().as_deref(),
        )?;

        // A page is what people send to others.
        let is_page = format.name == html::FORMAT.name && !self.no_redact;
        let redaction =
            if self.redact { Some(Redaction::Stored) } else { is_page.then_some(Redaction::Shown) };
        let filter = select.filter(&self.narrow, subject.shows_lifecycle());
        let exit = (format.write)(&Job {
            output: &output,
            filter,
            weight: self.weight.unwrap_or_default(),
            grouping: self.group_by.unwrap_or_default(),
            since: subject.since(),
            baseline: self.baseline.as_deref(),
            redaction,
            allowed: &self.allow.allowed,
            select,
            show,
            subject,
        })?;
        output.publish()?;
        Ok(exit)
    }
}

/// What a format is given to do its work.
struct Job<'a> {
    output: &'a Output,
    filter: Filter,
    weight: Weight,
    grouping: Grouping,
    since: Nanos,
    baseline: Option<&'a Path>,
    redaction: Option<Redaction>,
    allowed: &'a [Allowance],
    select: &'a Select,
    show: &'a Show,
    subject: &'a Subject,
}

impl Job<'_> {
    /// What a view needs that only looks at events.
    fn events(&self) -> ModelOptions {
        ModelOptions {
            events: true,
            thread_names: self.select.style().names_tasks,
            since: self.since,
            ..ModelOptions::default()
        }
        .following_requests_of(&self.filter.threads)
    }

    /// Gives `view` the events that pass the filter. For most formats this is all there is to do.
    fn stream(&self, view: impl View + 'static) -> Result<TracerExit> {
        // Boxed, so that such formats share one copy of the model's code.
        let view: Box<dyn View> = Box::new(view);
        let (exit, _) = self.run(self.events(), Filtered { filter: self.filter.clone(), view })?;
        Ok(exit)
    }

    /// Gives `view` every event of the trace, and returns the model for what it can say at the end.
    fn run<V: View>(
        &self,
        wants: ModelOptions,
        view: V,
    ) -> Result<(TracerExit, Model<(V, Unmatched)>)> {
        let sums_up = wants.statistics || wants.profile;
        let needs = Needs { sums_up, scope: self.filter.clone(), ..Needs::default() };
        let opened = self
            .subject
            .open(self.select, needs.keeping_clear(self.output))?
            .redacted(self.redaction);
        let mut model =
            Model::new(wants, (view, Unmatched::new(&self.filter, self.select, self.since)));
        let mut progress = (!self.output.is_terminal()).then(Progress::new);
        let exit = opened.drain(&mut model, move |opened, model| {
            let share = opened.progress().map_or(String::new(), |percent| format!(", {percent}%"));
            if let Some(progress) = &mut progress {
                progress.update(|| format!("exported {} of the trace{share}", Span(model.now())));
            }
        })?;
        let (_, unmatched) = &model.view;
        unmatched.report();
        Ok((exit, model))
    }
}

impl Format {
    fn possible_value(&self) -> PossibleValue {
        PossibleValue::new(self.name).alias(self.extension).aliases(self.aliases.iter().copied())
    }

    /// An extension may have a dot of its own, so the longest that names a format counts.
    fn of(path: &Path) -> Option<&'static Self> {
        let name = path.file_name()?.to_string_lossy();
        name.match_indices('.').find_map(|(dot, _)| Self::named(&name[dot + 1..]))
    }

    fn named(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.possible_value().matches(name, true))
    }
}

fn format_parser() -> impl TypedValueParser<Value = &'static Format> {
    let names = PossibleValuesParser::new(FORMATS.iter().map(Format::possible_value));
    names.try_map(|name| Format::named(&name).ok_or("no such format"))
}

/// Lists the formats' extensions, as in `.pftrace, .html or .txt`.
fn extensions() -> String {
    let mut all: Vec<_> = FORMATS.iter().map(|format| format!(".{}", format.extension)).collect();
    let last = all.pop().unwrap_or_default();
    format!("{} or {last}", all.join(", "))
}
