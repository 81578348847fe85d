//! When the daemon dumps by itself. Neither a crash loop nor a run of stalls may take all its time.
//!
//! A dump goes through three steps. It is *wanted* until the recorder has what followed the event,
//! and whatever else happens meanwhile shares it. It is then *taken*, into memory, since a busy
//! workload would push the event out of the recorder while it waited its turn. Last it is saved, at
//! least [`MIN_SAVE_INTERVAL`] after the one before. All times are the trace's.

use tracer_analysis::model::Trailing;
use tracer_record::{Nanos, Trigger};
use tracer_recording::FlightRecorder;

use super::dump_dir::DumpDir;
use super::metrics::Metrics;
use super::stalls::Stall;

const SECOND: Nanos = 1_000_000_000;
const MIN_SAVE_INTERVAL: Nanos = 10 * SECOND;
/// How much a dump is to have of what followed its event.
const AFTERMATH: Nanos = SECOND;
/// A stall may never end, so a dump is wanted for no longer than this.
const MAX_PENDING_TIME: Nanos = 3 * SECOND;
const MAX_STALLS: usize = 64;
const MAX_TRIGGERS: usize = 128;

/// What a dump is to show.
#[derive(Clone, Copy)]
pub enum Incident {
    /// A crash or a deadlock. Nothing is to be gained by waiting.
    Halt,
    Moment(Nanos),
    Stall(Stall),
    /// A finding that is about a share of the time since then. Earlier time would dilute it.
    Since(Nanos),
}

pub struct Dumps {
    dir: DumpDir,
    metrics: Metrics,
    wanted: Option<PendingDump>,
    /// The latest dump that was taken while its stall went on. It is taken again once that has ended.
    unfinished: Option<PendingDump>,
    taken: Option<TakenDump>,
    /// All that had happened by this time is in some dump.
    covered: Nanos,
    /// When the stalls were last brought up to date.
    followed: Nanos,
    allowed_from: Nanos,
}

struct PendingDump {
    name: String,
    is_halt: bool,
    /// The first and the last moment of its events.
    began: Nanos,
    until: Nanos,
    since: Option<Nanos>,
    stalls: Vec<Stall>,
    triggers: Vec<Trigger>,
    deadline: Nanos,
}

struct TakenDump {
    name: String,
    recording: Vec<u8>,
    is_retake: bool,
}

impl Dumps {
    pub fn new(dir: DumpDir, metrics: Metrics) -> Self {
        let (wanted, unfinished, taken) = (None, None, None);
        Self { dir, metrics, wanted, unfinished, taken, covered: 0, followed: 0, allowed_from: 0 }
    }

    /// Asks for a dump. `reason` goes into the file's name, and `why` into the log.
    pub fn request(
        &mut self,
        now: Nanos,
        trigger: Trigger,
        subject: Incident,
        reason: &str,
        why: &str,
    ) {
        if self.has_dumped(subject) {
            return;
        }
        let pid = trigger.pid;
        let is_halt = matches!(subject, Incident::Halt);
        let is_first = self.wanted.is_none();
        let wanted = self.wanted.get_or_insert_with(|| PendingDump::new(now));
        if is_first || (is_halt && !wanted.is_halt) {
            log::warn!("process {pid}: {why}");
            wanted.name = self.dir.new_name(pid, reason);
        }
        wanted.add(subject);
        if wanted.triggers.len() < MAX_TRIGGERS {
            wanted.triggers.push(trigger);
        }
    }

    /// Whether a dump has this event already. One event may be a crash or a stall, and a little later a
    /// finding too.
    fn has_dumped(&self, subject: Incident) -> bool {
        match subject {
            Incident::Halt | Incident::Since(_) => false,
            Incident::Moment(ts) => ts < self.covered,
            Incident::Stall(stall) => {
                let mut unfinished = self.unfinished.iter().flat_map(|dump| &dump.stalls);
                !stall.may_go_on_at(self.covered) || unfinished.any(|it| it.overlaps(&stall))
            }
        }
    }

    /// Learns how far the stalls have got, from all those in a snapshot.
    pub fn follow(&mut self, now: Nanos, stalls: impl Iterator<Item = Stall>) {
        self.followed = now;
        for later in stalls {
            for dump in self.wanted.iter_mut().chain(&mut self.unfinished) {
                for stall in dump.stalls.iter_mut().filter(|stall| stall.overlaps(&later)) {
                    stall.until = stall.until.max(later.until);
                    dump.until = dump.until.max(later.until);
                }
            }
        }
    }

    /// Takes whichever steps are due.
    pub fn advance(&mut self, now: Nanos, recorder: &FlightRecorder<Trailing>) {
        let followed = self.followed;
        let is_over = |dump: &PendingDump| followed >= dump.until.saturating_add(AFTERMATH);
        let is_due = |dump: &mut PendingDump| {
            dump.is_halt
                || is_over(dump)
                || followed >= dump.deadline
                || recorder.will_soon_drop(dump.began)
        };
        // Without its beginning, a second take would show less than the first.
        self.unfinished.take_if(|dump| !recorder.holds(dump.began));
        if self.taken.is_none() {
            if let Some(dump) = self.wanted.take_if(is_due) {
                self.take(now, dump, recorder);
            } else if let Some(dump) = self.unfinished.take_if(|dump| is_over(dump)) {
                self.taken = dump.take(recorder, true);
            }
        }
        if now >= self.allowed_from {
            self.save(now);
        }
    }

    /// The trace has ended, so there is nothing to wait for.
    pub fn finish(&mut self, now: Nanos, recorder: &FlightRecorder<Trailing>) {
        self.save(now);
        if let Some(dump) = self.wanted.take() {
            self.take(now, dump, recorder);
        } else if let Some(dump) = self.unfinished.take_if(|dump| recorder.holds(dump.began)) {
            self.taken = dump.take(recorder, true);
        }
        self.save(now);
    }

    fn take(&mut self, now: Nanos, mut dump: PendingDump, recorder: &FlightRecorder<Trailing>) {
        if !dump.stalls.is_empty() && !recorder.holds(dump.began) {
            log::warn!(
                "the stall began before the flight recorder's window; try a larger --flight-size"
            );
        }
        self.taken = dump.take(recorder, false);
        if dump.counts_from() == 0 {
            self.covered = now.saturating_add(1);
        }
        dump.stalls.retain(|stall| stall.may_go_on_at(self.followed));
        if !dump.is_halt && !dump.stalls.is_empty() {
            self.unfinished = Some(dump);
        }
    }

    fn save(&mut self, now: Nanos) {
        let Some(TakenDump { name, recording, is_retake }) = self.taken.take() else { return };
        let path = self.dir.path(&name);
        self.allowed_from = now.saturating_add(MIN_SAVE_INTERVAL);
        match self.dir.save(&name, &recording) {
            Ok(()) if is_retake => log::info!("{} now has the rest of its stall", path.display()),
            Ok(()) => {
                self.metrics.count_dump();
                log::info!("saved {}", path.display());
            }
            Err(error) => log::error!("cannot save {}: {error:#}", path.display()),
        }
    }
}

impl PendingDump {
    fn new(now: Nanos) -> Self {
        Self {
            name: String::new(),
            is_halt: false,
            began: now,
            until: 0,
            since: None,
            stalls: Vec::new(),
            triggers: Vec::new(),
            deadline: now.saturating_add(MAX_PENDING_TIME),
        }
    }

    fn add(&mut self, subject: Incident) {
        match subject {
            Incident::Halt => self.is_halt = true,
            Incident::Moment(ts) => self.include(ts, ts),
            Incident::Stall(stall) => {
                self.include(stall.began, stall.until);
                if self.stalls.len() < MAX_STALLS {
                    self.stalls.push(stall);
                }
            }
            Incident::Since(start) => drop(self.since.get_or_insert(start)),
        }
    }

    fn include(&mut self, began: Nanos, until: Nanos) {
        self.began = self.began.min(began);
        self.until = self.until.max(until);
    }

    /// The time from which the dump counts. Earlier time is left out only if no other event of this
    /// dump needs it.
    fn counts_from(&self) -> Nanos {
        self.since.filter(|&since| !self.is_halt && since <= self.began).unwrap_or(0)
    }

    fn take(&self, recorder: &FlightRecorder<Trailing>, is_retake: bool) -> Option<TakenDump> {
        let mut recording = Vec::new();
        if let Err(error) = recorder.save_since(&mut recording, self.counts_from(), &self.triggers)
        {
            log::error!("cannot make {}: {error:#}", self.name);
            return None;
        }
        Some(TakenDump { name: self.name.clone(), recording, is_retake })
    }
}
