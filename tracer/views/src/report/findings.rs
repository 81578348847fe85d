//! The faults, the costliest first, and then the notes.

use tracer_analysis::findings::{Finding, Kind};

use super::{Page, ROWS};
use crate::style::Ink;

/// Once findings have taken this many lines of a brief report, the rest get one each.
const LINES_IN_FULL: usize = 24;
const BRIEF_FRAMES: usize = 4;
/// A crash has all its frames, and an abort has a dozen of std's before the program's own.
const FRAMES: usize = 24;

impl Page<'_> {
    pub(super) fn findings(&mut self) {
        self.heading("Findings");
        let findings = &self.report.diagnosis.findings;
        if !findings.iter().any(Finding::is_fault) {
            let verdict = if findings.is_empty() { "None" } else { "No fault" };
            self.item(format!("{verdict}. This trace could not have shown:"));
            for gap in &self.snapshot().unchecked {
                self.item(format!("- {gap}"));
            }
        }
        let (start, room) = (self.text.len(), self.room(ROWS));
        for finding in findings.iter().take(room) {
            let lines_so_far = self.text[start..].lines().count();
            let is_crowded = self.report.brief_with.is_some()
                && lines_so_far > 0
                && lines_so_far + finding.evidence.len() + BRIEF_FRAMES > LINES_IN_FULL;
            self.headline(finding);
            if self.report.all_rows || (finding.symptom_of.is_none() && !is_crowded) {
                self.details(finding);
            }
        }
        self.say_more(findings.len(), room);
    }

    fn headline(&mut self, finding: &Finding) {
        let processes = &self.snapshot().processes;
        let process = match processes.iter().find(|process| process.pid == finding.pid) {
            Some(process) if processes.len() > 1 => {
                format!(" (process {} {})", process.pid, process.name.as_deref().unwrap_or("?"))
            }
            _ => String::new(),
        };
        let palette = self.report.palette;
        let Finding { kind, message, .. } = finding;
        let label = if finding.is_allowed { "Note, allowed:" } else { "Note:" };
        self.item(match finding.symptom_of {
            Some(_) => {
                let note = if finding.is_fault() { "" } else { " (a note)" };
                format!("    {} [{kind}] {message}{note}", palette.paint(Ink::NOTE, "Symptom:"))
            }
            None if finding.is_fault() => {
                format!("[{}]{process} {message}", palette.paint(Ink::ALARM, kind))
            }
            None => format!("{} [{kind}]{process} {message}", palette.paint(Ink::NOTE, label)),
        });
    }

    fn details(&mut self, finding: &Finding) {
        let indent = if finding.symptom_of.is_some() { "        " } else { "    " };
        for evidence in &finding.evidence {
            self.item(format!("{indent}{evidence}"));
        }
        let is_brief = self.report.brief_with.is_some() && finding.kind != Kind::Crash;
        let frames = self.room(if is_brief { BRIEF_FRAMES } else { FRAMES });
        for frame in finding.stack.iter().take(frames) {
            self.item(format!("{indent}  > {}", frame.text));
        }
        if finding.stack.len() > frames {
            self.item(format!(
                "{indent}  > ... and {} more; --all shows them",
                finding.stack.len() - frames
            ));
        }
        self.item(format!(
            "{indent}{} {}",
            self.report
                .palette
                .paint(Ink::NOTE, if finding.is_fault() { "Remedy:" } else { "Hint:" }),
            finding.remedy
        ));
    }
}
