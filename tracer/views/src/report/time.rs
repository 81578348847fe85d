//! The critical path, what tasks have awaited, and the phases of the run.

use tracer_analysis::analyses::time::StepRow;
use tracer_analysis::findings::Topic;
use tracer_record::units::{Share, Span};

use super::{Page, known};

/// A brief report lists this many steps after those that its answers tell of, if each has a fiftieth of the run.
const FURTHER_STEPS: usize = 4;

impl Page<'_> {
    pub(super) fn answers(&mut self) {
        let (diagnosis, whole) = (self.report.diagnosis, self.snapshot().duration_ns);
        diagnosis
            .answers
            .iter()
            .filter(|it| it.about != Topic::Memory)
            .for_each(|answer| self.item(&answer.message));
        let is_told = |step: &StepRow| {
            diagnosis.answers.iter().any(|it| it.message.ends_with(&format!("run is {step}")))
        };
        // The answers leave out the path of a server, which only waits for its end.
        let path = &self.snapshot().analyses.time.critical_path;
        let matters = path.first().is_some_and(is_told);
        let further = path.iter().filter(|step| matters && !is_told(step));
        for step in further.take(FURTHER_STEPS).filter(|step| step.time_ns >= whole / 50) {
            self.item(format!("{}% is {step}", (100 * step.time_ns + whole / 2) / whole.max(1)));
        }
        for (index, answer) in
            diagnosis.answers.iter().filter(|it| it.about == Topic::Memory).enumerate()
        {
            if index == 0 {
                self.heading("Where the memory is");
            }
            self.item(&answer.message);
        }
    }

    pub(super) fn time(&mut self) {
        let (time, whole) = (&self.snapshot().analyses.time, self.snapshot().duration_ns);
        let share = |time| [Span(time).to_string(), Share(time, whole).to_string()];
        self.heading("The critical path");
        let rows = time.critical_path.iter().map(|step| {
            let [time, share] = share(step.time_ns);
            [time, share, step.to_string()]
        });
        self.table(["time", "share", "<step"], rows);
        if !time.awaits.is_empty() {
            self.heading("Awaits, summed over all tasks");
            let rows = time.awaits.iter().map(|row| {
                [
                    Span(row.step.time_ns).to_string(),
                    row.tasks.to_string(),
                    row.step.to_string(),
                    known(row.future.as_ref()),
                ]
            });
            self.table(["time", "tasks", "<await", "<future"], rows);
        }
        if !time.phases.is_empty() {
            self.heading("Phases");
            let rows = time.phases.iter().map(|it| {
                [
                    Span(it.from_ns).to_string(),
                    Span(it.to_ns).to_string(),
                    format!("{:.1}", it.parallelism),
                    it.step.to_string(),
                ]
            });
            self.table(["from", "to", "CPUs", "<above all"], rows);
        }
    }
}
