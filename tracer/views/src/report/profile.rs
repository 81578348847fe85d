//! Where the time goes: functions by CPU and by blocked time, calls by site, and the slowest calls.

use tracer_analysis::analyses::profile::{FileRow, FunctionRow, Sampling};
use tracer_analysis::model::Role;
use tracer_record::units::{Count, Share, Span};

use super::{Page, Section, known, span};

/// Idle waits are rarely of interest.
const IDLE_ROWS: usize = 4;

impl Page<'_> {
    pub(super) fn profile(&mut self) {
        let snapshot = self.snapshot();
        let (Some(sampling), Some(rows)) =
            (&snapshot.analyses.profile.sampling, &snapshot.analyses.profile.functions)
        else {
            if self.report.only.contains(&Section::Profile) {
                self.heading("Profile");
                self.item("No stacks were sampled; trace or record with a --sample-rate above 0.");
            }
            return;
        };
        self.cpu_time(sampling, rows);
        self.cpu_time_by_file(sampling);
        self.time_off_cpu(sampling, rows);
        self.call_sites();
        self.slowest_calls();
    }

    fn cpu_time(&mut self, sampling: &Sampling, rows: &[FunctionRow]) {
        self.heading(format!("CPU time by function: {}", span(sampling.cpu_ns)));
        let share = |time: Option<u64>| {
            known(time.zip(sampling.cpu_ns).map(|(part, whole)| Share(part, whole)))
        };
        let ranked = FunctionRow::ranked(rows, |row| row.own_ns.max(row.self_ns));
        if !ranked.is_empty() {
            let cells = |row: &FunctionRow| {
                [share(row.own_ns), share(row.self_ns), share(row.total_ns), row.name.clone()]
            };
            self.table(["own", "self", "total", "<function"], ranked.into_iter().map(cells));
            self.item("own: with the libraries and the kernel that it calls. self: without. total: with all that it calls.");
        }
        self.item(format!(
            "{} in all, {} of them cut short.",
            Count(sampling.samples, "stack sample"),
            sampling.cut
        ));
        if let Some(hint) = sampling.hint() {
            self.item(hint);
        }
    }

    /// Without symbols, a file says more than the functions of it do.
    fn cpu_time_by_file(&mut self, sampling: &Sampling) {
        let files = self.snapshot().analyses.profile.source_files.as_deref().unwrap_or_default();
        let is_wanted = sampling.is_mostly_inferred() || self.report.all_rows;
        if let Some(whole) = sampling.cpu_ns.filter(|_| is_wanted && !files.is_empty()) {
            self.heading("CPU time by source file");
            let cells = |row: &FileRow| {
                let mark = if row.inferred { "~" } else { "" };
                [Share(row.own_ns, whole).to_string(), format!("{mark}{}", row.file)]
            };
            self.table(["own", "<file"], files.iter().map(cells));
        }
    }

    fn time_off_cpu(&mut self, sampling: &Sampling, rows: &[FunctionRow]) {
        let ranked = FunctionRow::ranked(rows, |row| row.blocked_ns.max(row.runnable_ns));
        if !ranked.is_empty() {
            let queued = sampling
                .runnable_ns
                .map_or(String::new(), |time| format!(", and {} in the run queue", Span(time)));
            self.heading(format!(
                "Blocked time by function: {}{queued}",
                span(sampling.blocked_ns)
            ));
            let cells = |row: &FunctionRow| {
                [
                    span(row.blocked_ns),
                    span(row.runnable_ns),
                    known(row.most_blocked_on()),
                    row.name.clone(),
                ]
            };
            self.table(
                ["blocked", "run queue", "<most on", "<function"],
                ranked.into_iter().map(cells),
            );
        }
        let ranked = FunctionRow::ranked(rows, |row| row.idle_ns);
        if !ranked.is_empty() {
            self.heading(format!("Idle time by function: {}", span(sampling.idle_ns)));
            let room = self.room(IDLE_ROWS);
            let cells = |row: &&FunctionRow| {
                [span(row.idle_ns), known(row.most_idle_in()), row.name.clone()]
            };
            self.whole_table(
                ["idle", "<most in", "<function"],
                ranked.iter().take(room).map(cells),
            );
            self.say_more(ranked.len(), room);
        }
        let ranked = FunctionRow::ranked(rows, |row| row.undecided_ns);
        if !ranked.is_empty() {
            self.heading(format!(
                "Time on futexes of unknown purpose, by function: {}",
                span(sampling.undecided_ns)
            ));
            let rows = ranked.into_iter().map(|row| [span(row.undecided_ns), row.name.clone()]);
            self.table(["asleep", "<function"], rows);
        }
    }

    fn call_sites(&mut self) {
        let mut rows = self
            .snapshot()
            .analyses
            .profile
            .call_sites
            .iter()
            .flatten()
            .filter(|row| !row.idle)
            .peekable();
        if rows.peek().is_some() {
            self.heading("Calls by site, estimated from samples");
            let rows = rows.map(|row| {
                [
                    row.calls.to_string(),
                    Span(row.time_ns).to_string(),
                    call(&row.name, row.role),
                    known(row.site.as_ref()),
                ]
            });
            self.table(["calls", "time", "<call", "<site"], rows);
        }
    }

    fn slowest_calls(&mut self) {
        let Some(calls) =
            self.snapshot().analyses.profile.slowest.as_ref().filter(|calls| !calls.is_empty())
        else {
            return;
        };
        self.heading("Slowest calls, idle waits aside");
        let rows = calls.iter().take(self.room(5)).map(|slow| {
            [
                format!("{}{}", if slow.at_least { "over " } else { "" }, Span(slow.duration_ns)),
                Span(slow.ts).to_string(),
                format!("{}[{}]", slow.thread.as_deref().unwrap_or("?"), slow.tid),
                call(&slow.name, slow.role),
                known(slow.site.as_ref()),
            ]
        });
        self.whole_table(["took", "at", "<thread", "<call", "<site"], rows);
    }
}

fn call(name: &str, role: Option<Role>) -> String {
    match role {
        Some(role) if role != Role::Futex => format!("{name} ({role})"),
        _ => name.into(),
    }
}
