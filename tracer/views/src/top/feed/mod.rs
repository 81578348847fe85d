//! The model's side: takes Records, and makes frames of plain data for the display.

mod findings;
mod history;
mod lane;
mod meter;
mod publisher;

use std::ops::Range;

use anyhow::Result;
use findings::FindingLog;
pub use findings::SeenFinding;
use history::History;
pub use history::Lanes;
pub use lane::{Lane, Mode, Shares};
pub use meter::Activity;
use meter::Meter;
pub use publisher::Publisher;
use tracer_analysis::findings::{Allowance, Answer, Diagnosis, Finding};
use tracer_analysis::model::{Model, ModelOptions, Snapshot};
use tracer_record::{Fact, Nanos, Record, Sink};

use crate::CallStyle;

/// How many ended threads stay on the screen.
const ENDED_THREADS: usize = 1000;
const LISTED_TASKS: usize = 5000;

#[derive(Default)]
pub struct Frame {
    pub now: Nanos,
    pub snapshot: Snapshot,
    /// The recent activity of each of the snapshot's threads.
    pub recent: Vec<Activity>,
    pub events_per_second: Option<u64>,
    pub timeline: Lanes,
    pub findings: Vec<SeenFinding>,
    pub answers: Vec<Answer>,
    /// The trace has ended.
    pub is_final: bool,
}

impl Frame {
    /// The findings that hold now, the gravest first.
    pub fn current_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|seen| seen.passed.is_none()).map(|seen| &seen.finding)
    }

    /// Each stop-the-world pause, with the name of the thread that ran through it.
    pub fn pauses(&self) -> impl Iterator<Item = (Range<Nanos>, &str)> {
        let pauses = self.snapshot.processes.iter().flat_map(|process| &process.pauses);
        pauses.map(|pause| {
            (pause.start_ns..pause.start_ns.saturating_add(pause.duration_ns), &*pause.name)
        })
    }
}

pub struct Feed {
    model: Model<History>,
    pub(super) meter: Meter,
    /// What came before this is not shown. A saved window of a longer trace moves it on.
    pub since: Nanos,
    finding_log: FindingLog,
    allowed: Vec<Allowance>,
    is_final: bool,
}

impl Feed {
    pub fn new(since: Nanos, style: CallStyle) -> Self {
        let wants = ModelOptions {
            ended_threads: ENDED_THREADS,
            listed_tasks: LISTED_TASKS,
            ..ModelOptions::report(since)
        }
        .with_timeline();
        Self {
            model: Model::new(wants, History::new(since, style)),
            meter: Meter::new(since),
            since,
            finding_log: FindingLog::default(),
            allowed: Vec::new(),
            is_final: false,
        }
    }

    pub fn allowing(self, allowed: Vec<Allowance>) -> Self {
        Self { allowed, ..self }
    }

    pub fn now(&self) -> Nanos {
        self.model.now().max(self.since)
    }

    pub(super) fn frame(&mut self) -> Frame {
        let now = self.now();
        let Diagnosis { mut snapshot, findings, answers } =
            Diagnosis::allowing(self.model.snapshot(), &self.allowed);
        // No screen lists the regions, and there are several for each thread.
        snapshot.regions = Vec::new();
        let (recent, events_per_second) = self.meter.read(now, &snapshot, self.is_final);
        Frame {
            now,
            recent,
            events_per_second,
            timeline: self.model.view.timeline(&snapshot.threads),
            findings: self.finding_log.update(now, &findings),
            answers,
            is_final: self.is_final,
            snapshot,
        }
    }
}

impl Sink for Feed {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        match &record.fact {
            Fact::Finish(_) => self.is_final = true,
            &Fact::Window { start } => {
                self.since = self.since.max(start);
                self.meter.start_at(self.since);
                self.model.view.start_at(self.since);
            }
            _ => {}
        }
        self.model.record(record)
    }
}
