//! `tracer report`: a snapshot for people, faults first, or as JSON.

mod calls;
mod comparison;
mod findings;
mod heap;
mod histogram;
mod io;
mod locks;
mod memory;
mod overview;
mod processes;
mod profile;
mod requests;
mod scheduler;
pub(crate) mod table;
mod tasks;
mod time;

use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use table::Table;
use tracer_analysis::comparison::Comparison;
use tracer_analysis::findings::{Diagnosis, Finding};
use tracer_analysis::model::Snapshot;
use tracer_record::units::{Count, Span};

use super::Palette;
use super::style::Ink;

/// Rows that a table shows unless all are asked for.
const ROWS: usize = 12;
const INDENT: &str = "  ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Section {
    Findings,
    Time,
    Requests,
    Heap,
    Profile,
    Tasks,
    Threads,
    Scheduler,
    Locks,
    Memory,
    Faults,
    Syscalls,
    Limits,
    Io,
    Processes,
}

impl Section {
    fn json_keys(self) -> &'static [&'static str] {
        match self {
            Self::Findings => &["findings"],
            Self::Time => &["answers", "critical_path", "awaits", "phases"],
            Self::Requests => &["answers", "endpoints", "peers"],
            Self::Heap => &["answers", "heap"],
            Self::Profile => &["sampling", "profile", "source_files", "call_sites", "slowest"],
            Self::Tasks => &["runtimes", "futures", "tasks", "stalls", "fibers"],
            Self::Threads => &["threads", "groups"],
            Self::Scheduler => &["scheduler", "processes"],
            Self::Locks => &["locks", "lock_roles", "chains"],
            Self::Memory => &["memory", "regions"],
            Self::Faults => &["faults"],
            Self::Syscalls => &["syscalls"],
            Self::Limits => &["limits"],
            Self::Io => &["io"],
            Self::Processes => &["processes"],
        }
    }
}

pub struct Report<'a> {
    pub diagnosis: &'a Diagnosis,
    /// The sections to write. Empty for all.
    pub only: &'a [Section],
    /// If set, the text has findings, an overview and these sections, and no others.
    pub brief_with: Option<Vec<Section>>,
    pub comparison: Option<&'a Comparison>,
    pub by_name: bool,
    pub all_rows: bool,
    pub palette: Palette,
    /// The width of the terminal, if the report goes to one.
    pub width: Option<usize>,
}

impl Report<'_> {
    fn has(&self, section: Section) -> bool {
        self.only.is_empty() || self.only.contains(&section)
    }

    pub fn write_json(&self, mut out: impl Write) -> Result<()> {
        #[derive(Serialize)]
        struct Json<'a> {
            #[serde(flatten)]
            diagnosis: &'a Diagnosis,
            #[serde(skip_serializing_if = "Option::is_none")]
            comparison: Option<&'a Comparison>,
        }
        let whole = Json { diagnosis: self.diagnosis, comparison: self.comparison };
        if self.only.is_empty() {
            serde_json::to_writer(&mut out, &whole).map_err(std::io::Error::from)?;
        } else {
            let mut json = serde_json::to_value(whole)?;
            let is_wanted = |key| self.only.iter().any(|section| section.json_keys().contains(key));
            let keys = Section::value_variants().iter().flat_map(|section| section.json_keys());
            for key in keys.filter(|&key| !is_wanted(key)) {
                json.as_object_mut().and_then(|object| object.remove(*key));
            }
            write!(out, "{json}")?;
        }
        Ok(writeln!(out)?)
    }

    pub fn write_text(&self, mut out: impl Write) -> Result<()> {
        let mut page = Page { report: self, text: String::new() };
        let Snapshot { command, duration_ns, events, lost, backend, warnings, exit, .. } =
            &self.diagnosis.snapshot;
        const MAX_COMMAND_WIDTH: usize = 240;
        let command = processes::shortened(command.join(" "), MAX_COMMAND_WIDTH);
        page.line(self.palette.paint(Ink::BOLD, command));
        page.line(format!(
            "{}, {}, {lost} lost, by {}; {exit}",
            Span(*duration_ns),
            Count(*events, "event"),
            backend.unwrap_or("?")
        ));
        for warning in warnings {
            page.line(self.palette.paint(Ink::ALARM, format!("warning: {warning}")));
        }
        if self.has(Section::Requests)
            && (self.brief_with.is_none() || !self.diagnosis.snapshot.triggers.is_empty())
        {
            page.open_requests();
        }
        match &self.brief_with {
            Some(sections) => {
                let has_fault = self.diagnosis.findings.iter().any(Finding::is_fault);
                if has_fault {
                    page.findings();
                }
                page.overview();
                if !has_fault {
                    page.findings();
                }
                for &section in sections {
                    page.section(section);
                }
            }
            None => {
                for &section in
                    Section::value_variants().iter().filter(|&&section| self.has(section))
                {
                    page.section(section);
                }
            }
        }
        if let Some(comparison) = self.comparison {
            page.comparison(comparison);
        }
        if self.brief_with.is_some() {
            page.more_to_see();
        }
        Ok(out.write_all(page.text.as_bytes())?)
    }
}

struct Page<'a> {
    report: &'a Report<'a>,
    text: String,
}

impl<'a> Page<'a> {
    fn snapshot(&self) -> &'a Snapshot {
        &self.report.diagnosis.snapshot
    }

    fn line(&mut self, text: impl AsRef<str>) {
        self.text.extend([text.as_ref().trim_end(), "\n"]);
    }

    fn item(&mut self, text: impl AsRef<str>) {
        self.line(format!("{INDENT}{}", text.as_ref()));
    }

    fn heading(&mut self, title: impl std::fmt::Display) {
        self.line(format!("\n{}", self.report.palette.paint(Ink::BOLD, title)));
    }

    /// How many rows or blocks to show.
    fn room(&self, usual: usize) -> usize {
        if self.report.all_rows { usize::MAX } else { usual }
    }

    fn say_more(&mut self, total: usize, room: usize) {
        if total > room {
            self.item(format!("... and {} more; --all shows them", total - room));
        }
    }

    /// A header that begins with `<` is of a column that is aligned left.
    fn table<const N: usize>(
        &mut self,
        headers: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let (mut rows, room) = (rows.into_iter(), self.room(ROWS));
        self.whole_table(headers, rows.by_ref().take(room));
        self.say_more(room.saturating_add(rows.count()), room);
    }

    fn whole_table<const N: usize>(
        &mut self,
        headers: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) {
        let room = self.report.width.map_or(usize::MAX, |width| width.saturating_sub(INDENT.len()));
        for (index, line) in Table::new(headers, rows).lines(room).enumerate() {
            self.item(if index == 0 { self.report.palette.paint(Ink::FAINT, line) } else { line });
        }
    }

    fn section(&mut self, section: Section) {
        match section {
            Section::Findings => self.findings(),
            Section::Time => self.time(),
            Section::Requests => self.requests(),
            Section::Heap => self.heap(),
            Section::Profile => self.profile(),
            Section::Tasks => self.tasks(),
            Section::Threads => self.threads(),
            Section::Scheduler => self.scheduler(),
            Section::Locks => self.locks(),
            Section::Memory => self.memory(),
            Section::Faults => self.faults(),
            Section::Syscalls => self.syscalls(),
            Section::Limits => self.limits(),
            Section::Io => self.io(),
            Section::Processes => self.processes(),
        }
    }

    fn more_to_see(&mut self) {
        let names = Section::value_variants().iter().filter_map(ValueEnum::to_possible_value);
        let names: Vec<_> = names.skip(1).map(|name| name.get_name().to_owned()).collect();
        self.line(format!(
            "\n{}",
            self.report
                .palette
                .paint(Ink::FAINT, format!("More: --all, or --only {}", names.join(",")))
        ));
    }
}

/// A figure that is not known is a dash.
fn known<T: std::fmt::Display>(value: Option<T>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn span(time: Option<u64>) -> String {
    known(time.map(Span))
}
