//! Takes the workload's Records: records them, and looks for what deserves a dump.
//!
//! A daemon runs for weeks, and in totals over all that time a bad minute would vanish. So the
//! model's totals start again with each window, which also keeps them small and a snapshot cheap.

#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use tracer_analysis::findings::{Allowance, Diagnosis, Finding, Impact, Kind, Kinds};
use tracer_analysis::model::{Model, ModelOptions, Trailing};
use tracer_ebpf::capture::is_crash_signal;
use tracer_record::{Fact, Nanos, Pid, Record, Sink, Trigger, TriggerCause};
use tracer_recording::FlightRecorder;
use tracer_syscall as syscall;

use super::dump_dir::{DumpDir, SLOW, STALL};
use super::dumps::{Dumps, Incident};
use super::metrics::Metrics;
use super::new_findings::NewFindings;
use super::slow_requests::SlowRequests;
use super::stalls::{NewStalls, ObservedStall};

/// How often the metrics are brought up to date, and findings and stalls are looked for.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);
/// Where reviews are slow they come less often, so as to take one part in `PAUSE_PER_REVIEW_COST` of the time.
/// The recorder moves on meanwhile, so past `LONG_PAUSE` they may take one in `MIN_PAUSE_PER_REVIEW_COST`.
const PAUSE_PER_REVIEW_COST: u32 = 200;
const LONG_PAUSE: Duration = Duration::from_secs(2);
const MIN_PAUSE_PER_REVIEW_COST: u32 = 20;
/// In less of a window than this, any burst would pass for a large share of the run, or for a leak.
const MIN_WINDOW_AGE: Nanos = 5_000_000_000;
/// How many ended threads are kept. The one that has overflowed its stack or crashed is among the last
/// to end.
const ENDED_THREADS: usize = 64;

/// What to look for, beside crashes, deadlocks and outages.
pub struct Watch {
    /// What `--dump-on` names.
    pub kinds: Vec<Kinds>,
    pub allowed: Vec<Allowance>,
    /// The length that `--dump-on-stall` gives.
    pub stall: Option<Nanos>,
    /// That of `--dump-on-slow`.
    pub slow_request: Option<Nanos>,
    pub window: Nanos,
}

pub struct Monitor {
    watch: Watch,
    model: Model<()>,
    recorder: FlightRecorder<Trailing>,
    dumps: Dumps,
    metrics: Metrics,
    findings: NewFindings,
    stalls: Option<NewStalls>,
    slow_requests: Option<SlowRequests>,
    window_start: Nanos,
    next_review: Nanos,
    /// The clock by which the cost of a review is measured.
    cpu_time: fn() -> Duration,
    /// Every thread of a process ends by the same signal, and one dump does for all.
    last_killed: Option<Pid>,
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Routine,
    EndOfWindow,
    EndOfTrace,
}

impl Monitor {
    pub fn new(watch: Watch, flight_bytes: usize, dump_dir: DumpDir, metrics: Metrics) -> Self {
        let wants = ModelOptions {
            statistics: true,
            profile: true,
            ended_threads: ENDED_THREADS,
            ..ModelOptions::default()
        };
        Self {
            model: Model::new(wants, ()),
            recorder: FlightRecorder::<Trailing>::new(flight_bytes),
            dumps: Dumps::new(dump_dir, metrics.clone()),
            metrics,
            findings: NewFindings::default(),
            stalls: watch.stall.map(NewStalls::new),
            slow_requests: watch.slow_request.map(SlowRequests::new),
            watch,
            window_start: 0,
            next_review: 0,
            cpu_time: tracer_capture::thread_cpu_time,
            last_killed: None,
        }
    }

    pub fn dump(&self) -> Result<Vec<u8>> {
        let mut recording = Vec::new();
        self.recorder.save(&mut recording)?;
        Ok(recording)
    }

    /// Makes the last review and saves what is pending. Call this once the trace has ended.
    pub fn finish(&mut self) {
        self.review(Occasion::EndOfTrace);
        self.dumps.finish(self.model.now(), &self.recorder);
    }

    /// Other Records come in groups that must stay together, so all is done just before a tick.
    #[cold]
    fn before_tick(&mut self, ts: Nanos) -> Result<()> {
        let now = self.model.now();
        // The tick must fall in the new window.
        if now.saturating_sub(self.window_start) >= self.watch.window && ts > now {
            self.review(Occasion::EndOfWindow);
            self.window_start = self.model.open_window();
            self.recorder.end_chunk()?;
            self.findings.open_window();
            self.metrics.open_window();
            super::pool::release_heap();
        } else if now >= self.next_review {
            self.review(Occasion::Routine);
        }
        self.dumps.advance(now, &self.recorder);
        Ok(())
    }

    fn review(&mut self, occasion: Occasion) {
        let (began, now) = ((self.cpu_time)(), self.model.now());
        let diagnosis = Diagnosis::allowing(self.model.snapshot(), &self.watch.allowed);
        let sightings = ObservedStall::all(&diagnosis.snapshot);
        self.dumps.follow(now, sightings.iter().map(|sighting| sighting.stall));

        let age = now.saturating_sub(self.window_start);
        // A workload that ends in its first window is judged whole, as a report would judge it.
        let is_old_enough = age >= MIN_WINDOW_AGE
            || occasion == Occasion::EndOfWindow
            || (occasion == Occasion::EndOfTrace && self.window_start == 0);
        for finding in &diagnosis.findings {
            let subject = self.subject_of(finding, &sightings);
            let can_be_judged = is_old_enough || !matches!(subject, Incident::Since(_));
            if can_be_judged && self.findings.insert(finding) && self.deserves_dump(finding) {
                let trigger = finding.as_trigger(now);
                self.dumps.request(now, trigger, subject, finding.kind.name(), &finding.message);
            }
        }
        if let Some(stalls) = &mut self.stalls {
            for sighting in stalls.among(&sightings, &diagnosis, now) {
                let (stall, why) = (sighting.stall, sighting.describe(now));
                self.dumps.request(now, sighting.trigger(), Incident::Stall(stall), STALL, &why);
            }
        }
        if let Some((trigger, why)) =
            self.slow_requests.as_mut().and_then(|it| it.newest(&diagnosis.snapshot, now))
        {
            let moment = Incident::Moment(trigger.began.saturating_add(trigger.length));
            self.dumps.request(now, trigger, moment, SLOW, &why);
        }

        let is_up = occasion != Occasion::EndOfTrace;
        self.metrics.update(diagnosis.snapshot, self.findings.counts(), is_up);
        let took = (self.cpu_time)().saturating_sub(began);
        let rest = (took * PAUSE_PER_REVIEW_COST)
            .clamp(REVIEW_INTERVAL, LONG_PAUSE)
            .max(took * MIN_PAUSE_PER_REVIEW_COST);
        self.next_review = now.saturating_add(rest.as_nanos() as Nanos);
    }

    fn subject_of(&self, finding: &Finding, sightings: &[ObservedStall<'_>]) -> Incident {
        if finding.kind.is_deadlock() {
            Incident::Halt
        } else if finding.kind.rule().impact == Impact::Stops {
            Incident::Moment(finding.ts.unwrap_or(self.model.now()))
        } else if let Some(stall) = ObservedStall::of_finding(sightings, finding) {
            Incident::Stall(stall)
        } else {
            Incident::Since(self.window_start)
        }
    }

    /// What a deadlock brings with it is in the dump of that deadlock.
    fn deserves_dump(&self, finding: &Finding) -> bool {
        (finding.kind.is_deadlock() && finding.is_fault())
            || (finding.kind == Kind::Outage
                && finding.is_fault()
                && !finding.symptom_of.is_some_and(Kind::is_deadlock))
            || (self.watch.kinds.iter().any(|kinds| kinds.includes(finding))
                && !finding.symptom_of.is_some_and(Kind::is_deadlock))
    }
}

impl Sink for Monitor {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        match record.fact {
            Fact::Tick => self.before_tick(record.ts)?,
            Fact::End { status } => {
                if let Some(signo) = fatal_signal(status)
                    && self.last_killed.replace(record.pid) != Some(record.pid)
                {
                    let name = syscall::signal_name(signo);
                    let why = format!("killed by {name}");
                    let (pid, cause) = (record.pid, TriggerCause::Killed);
                    let trigger = Trigger { pid, began: record.ts, length: 0, cause };
                    self.dumps.request(record.ts, trigger, Incident::Halt, &name, &why);
                }
            }
            _ => {}
        }
        self.model.record(record)?;
        self.recorder.record(record)
    }
}

/// The signal that killed a process, if that was a crash or the out-of-memory killer's. The rest are
/// ways to ask a program to end.
fn fatal_signal(status: i32) -> Option<i32> {
    let signo = libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status))?;
    (is_crash_signal(signo as u32) || signo == libc::SIGKILL).then_some(signo)
}
