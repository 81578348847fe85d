//! Counts of system calls and of page faults.

use tracer_record::units::Span;

use super::{Page, Section, known};

pub(super) const NOT_COUNTED: &str = "They were not counted; trace or record without --light.";

impl Page<'_> {
    pub(super) fn syscalls(&mut self) {
        self.heading("System calls, by time from entry to exit");
        if !self.snapshot().visibility.call_boundaries {
            return self.item(NOT_COUNTED);
        }
        let rows = self.snapshot().syscalls.iter();
        let rows = rows.map(|row| {
            [
                row.name.clone(),
                row.calls.to_string(),
                row.errors.to_string(),
                Span(row.time_ns).to_string(),
            ]
        });
        self.table(["<call", "calls", "errors", "time"], rows);
    }

    pub(super) fn faults(&mut self) {
        let Some(processes) = &self.snapshot().faults else {
            if self.report.only.contains(&Section::Faults) {
                self.heading("Page faults");
                self.item("They were not traced; trace or record with --faults.");
            }
            return;
        };
        let room = self.room(3);
        for faults in processes.iter().take(room) {
            let whose =
                faults.pid.map_or("the other processes".into(), |pid| format!("process {pid}"));
            self.heading(format!("Page faults of {whose}"));
            self.table(
                ["<in", "<kind", "faults"],
                faults
                    .seen
                    .iter()
                    .map(|row| [known(row.role), known(row.kind), row.count.to_string()]),
            );
            if let Some((minor, major)) = faults.minor.zip(faults.major) {
                self.item(format!("With those taken inside calls, the kernel counts {minor} minor and {major} major."));
            }
        }
        self.say_more(processes.len(), room);
    }
}
