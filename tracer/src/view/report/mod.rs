//! `tracer report`: a snapshot for people, findings first, or as JSON.

mod calls;
mod histogram;
mod locks;
mod memory;
mod profile;
mod scheduler;
mod table;
mod tasks;

use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;

use super::Palette;
use super::style::Ink;
use crate::findings::Diagnosis;
use crate::model::Snapshot;
use crate::units::{Count, Span};
use table::Table;

/// Rows that a table shows unless all are asked for.
const ROWS: usize = 12;
/// Likewise the frames of a finding's stack. An abort has a dozen of std's before the program's own.
const FRAMES: usize = 24;
const INDENT: &str = "  ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Section {
    Findings,
    Profile,
    Tasks,
    Threads,
    Scheduler,
    Locks,
    Memory,
    Faults,
    Syscalls,
    Limits,
}

impl Section {
    fn json_keys(self) -> &'static [&'static str] {
        match self {
            Self::Findings => &["findings"],
            Self::Profile => &["sampling", "profile", "call_sites", "slowest"],
            Self::Tasks => &["runtimes", "futures", "tasks", "stalls", "fibers"],
            Self::Threads => &["threads", "groups"],
            Self::Scheduler => &["scheduler", "processes"],
            Self::Locks => &["locks", "lock_roles", "chains"],
            Self::Memory => &["memory", "regions"],
            Self::Faults => &["faults"],
            Self::Syscalls => &["syscalls"],
            Self::Limits => &["limits"],
        }
    }
}

pub struct Report<'a> {
    pub diagnosis: &'a Diagnosis,
    /// Empty for all.
    pub only: &'a [Section],
    pub by_name: bool,
    pub all_rows: bool,
    pub palette: Palette,
    /// The terminal's, if it goes to one.
    pub width: Option<usize>,
}

impl Report<'_> {
    fn has(&self, section: Section) -> bool {
        self.only.is_empty() || self.only.contains(&section)
    }

    pub fn write_json(&self, mut out: impl Write) -> Result<()> {
        if self.only.is_empty() {
            serde_json::to_writer(&mut out, self.diagnosis).map_err(std::io::Error::from)?;
        } else {
            let mut json = serde_json::to_value(self.diagnosis)?;
            let unwanted = Section::value_variants().iter().filter(|&&section| !self.has(section));
            for key in unwanted.flat_map(|section| section.json_keys()) {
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
        page.line(self.palette.paint(Ink::BOLD, command.join(" ")));
        page.line(format!(
            "{}, {}, {lost} lost, by {}; {exit}",
            Span(*duration_ns),
            Count(*events, "event"),
            backend.unwrap_or("?")
        ));
        for warning in warnings {
            page.line(self.palette.paint(Ink::ALARM, format!("warning: {warning}")));
        }
        for &section in Section::value_variants().iter().filter(|&&section| self.has(section)) {
            match section {
                Section::Findings => page.findings(),
                Section::Profile => page.profile(),
                Section::Tasks => page.tasks(),
                Section::Threads => page.threads(),
                Section::Scheduler => page.scheduler(),
                Section::Locks => page.locks(),
                Section::Memory => page.memory(),
                Section::Faults => page.faults(),
                Section::Syscalls => page.syscalls(),
                Section::Limits => page.limits(),
            }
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

    fn findings(&mut self) {
        self.heading("Findings");
        let findings = &self.report.diagnosis.findings;
        if findings.is_empty() {
            self.item("None.");
        }
        let room = self.room(ROWS);
        for finding in findings.iter().take(room) {
            let process = if self.snapshot().processes.len() > 1 {
                format!(" (process {})", finding.pid)
            } else {
                String::new()
            };
            self.item(format!(
                "[{}]{process} {}",
                self.report.palette.paint(Ink::ALARM, finding.kind),
                finding.message
            ));
            for evidence in &finding.evidence {
                self.item(format!("    {evidence}"));
            }
            let frames = self.room(FRAMES);
            for frame in finding.stack.iter().take(frames) {
                self.item(format!("      > {}", frame.text));
            }
            if finding.stack.len() > frames {
                self.item(format!(
                    "      > ... and {} more; --all shows them",
                    finding.stack.len() - frames
                ));
            }
            self.item(format!(
                "    {} {}",
                self.report.palette.paint(Ink::NOTE, "Remedy:"),
                finding.remedy
            ));
        }
        self.say_more(findings.len(), room);
    }
}

/// A figure that is not known is a dash.
fn known<T: std::fmt::Display>(value: Option<T>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn span(time: Option<u64>) -> String {
    known(time.map(Span))
}
