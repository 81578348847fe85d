//! Stands between a backend and the rest. It drops what came before the command's `execve` or after
//! `--duration`, counts time from the first Record, and adds symbols, tasks and samples from `/proc`.

use std::time::Duration;

use anyhow::Result;
use tracer_record::{
    Ending, Fact, Nanos, OtherRegisters, Pid, Record, Registers, Sample, SampleKind, Session, Sink,
    StackCopy, Sysno,
};
use tracer_symbols::Symbolizer;
use tracer_syscall::{Capture, nr};

use super::holders::{self, HolderSource};
use super::lost_ends::LostEnds;
use super::namer::Namer;
use super::remapper::Remapper;
use super::remote::{self, Remote};
use super::sampler::Sampler;
use super::tasks::TaskSource;

pub struct Postprocessor {
    before_exec: bool,
    /// Until the first Record.
    session: Option<Box<Session>>,
    capture: Capture,
    /// The backend's time of that Record. Loading the probes is no part of the trace.
    zero: Nanos,
    latest: Nanos,
    /// Where `--duration` ends the trace. A backend that is busy or blocked stops later than that.
    end: Nanos,
    has_overrun: bool,
    stages: Stages,
}

/// What adds Records to those of the backend.
pub struct Stages {
    pub symbolizer: Symbolizer,
    pub tasks: TaskSource,
    pub holders: Option<HolderSource>,
    pub lost_ends: LostEnds,
    pub sampler: Sampler,
    pub remapper: Option<Remapper>,
    pub namer: Option<Namer>,
}

impl Postprocessor {
    pub fn new(
        session: Session,
        capture: Capture,
        duration: Option<Duration>,
        stages: Stages,
    ) -> Self {
        Self {
            before_exec: session.attached.is_empty(),
            session: Some(Box::new(session)),
            capture,
            zero: 0,
            latest: 0,
            end: duration.and_then(|end| end.as_nanos().try_into().ok()).unwrap_or(Nanos::MAX),
            has_overrun: false,
            stages,
        }
    }

    /// For one batch of the backend's Records.
    pub fn before<'a>(&'a mut self, sink: &'a mut dyn Sink) -> impl Sink {
        self.stages.tasks.collect();
        Postprocessing { postprocessor: self, sink }
    }

    /// Whether something happened after `--duration`, and was left out.
    pub fn has_overrun(&self) -> bool {
        self.has_overrun
    }

    pub fn follows(&self, pid: Pid) -> bool {
        self.stages.symbolizer.follows(pid)
    }

    #[cold]
    fn begin(&mut self, ts: Nanos, sink: &mut dyn Sink) -> Result<()> {
        let Some(mut session) = self.session.take() else { return Ok(()) };
        self.zero = ts;
        session.started += ts;
        self.stages.symbolizer.pass(&Record::global(0, Fact::Begin(session)), sink)
    }

    /// `abandoned` events have not come this way.
    pub fn finish(&mut self, ending: Ending, abandoned: u64, sink: &mut dyn Sink) -> Result<()> {
        self.begin(0, sink)?;
        self.stages.tasks.finish(self.latest, &mut self.stages.symbolizer, sink)?;
        if abandoned > 0 {
            let lost = Fact::Lost { count: abandoned, vital: false };
            sink.record(&Record::global(self.latest, lost))?;
        }
        sink.record(&Record::global(self.latest, Fact::Finish(ending)))
    }

    fn begins_command(&self, fact: &Fact<'_>) -> bool {
        match fact {
            Fact::Lost { .. } => true,
            // The first that is sure to be heard of an exec is the new name.
            Fact::Rename(_) => self.capture.is_light,
            Fact::Enter { nr: nr::EXECVE, .. } => !self.capture.is_light,
            _ => false,
        }
    }

    #[inline]
    fn take(&mut self, record: &Record<'_>, sink: &mut dyn Sink) -> Result<()> {
        if self.before_exec {
            if !self.begins_command(&record.fact) {
                return Ok(());
            }
            self.before_exec = false;
        }
        if self.session.is_some() {
            self.begin(record.ts, sink)?;
        }
        let mut ts = record.ts.saturating_sub(self.zero);
        if ts > self.end {
            // A loss is reported after the fact, so it may be of events from before the end.
            if !matches!(record.fact, Fact::Tick | Fact::Lost { .. }) {
                self.has_overrun = true;
                return Ok(());
            }
            ts = self.end;
        }
        self.latest = self.latest.max(ts);
        for end in self.stages.lost_ends.follow(record) {
            self.pass(&end, ts, sink)?;
        }
        match record.fact {
            Fact::AsleepIn { nr, args, registers, saved } => {
                self.enter_from_outside(record, (nr, args), (registers, saved), sink)
            }
            _ => self.pass(record, ts, sink),
        }
    }

    /// Does what the probes would have done when the thread went to sleep.
    #[cold]
    fn enter_from_outside(
        &mut self,
        record: &Record<'_>,
        (nr, args): (Sysno, [u64; 6]),
        (registers, saved): (Registers, OtherRegisters),
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let (plan, sp) = (self.capture.plan(nr), registers.sp);
        let steps = &plan.entry[..plan.entry_steps.into()];
        let captured = Remote::capture(record.tid, args, 0, sp, steps);
        let stack = remote::read(record.tid, sp, captured.stack_wanted as usize);
        let is_still_there = remote::is_asleep_at(record.tid, sp);
        let mut take = |fact| self.take(&Record { fact, ..*record }, sink);
        if is_still_there && !stack.is_empty() {
            take(Fact::StackCopy(StackCopy { registers, bytes: &stack }))?;
            take(Fact::SavedRegisters(saved))?;
        }
        let memory = if is_still_there { captured.memory.view() } else { Default::default() };
        take(Fact::Enter { nr, args, sp, memory })
    }

    /// `record` has the backend's time, and `ts` is the same moment in the trace.
    #[inline]
    fn pass(&mut self, record: &Record<'_>, ts: Nanos, sink: &mut dyn Sink) -> Result<()> {
        let Stages { symbolizer, tasks, holders, sampler, remapper, namer, .. } = &mut self.stages;
        if let Some(holders) = holders {
            holders.follow(record);
        }
        let stack_of_sleeper;
        let with_names = namer.as_mut().and_then(|namer| namer.follow(record));
        let fact = match record.fact {
            Fact::Exit { nr, ret, .. } if let Some(memory) = &with_names => {
                Fact::Exit { nr, ret, memory: memory.view() }
            }
            Fact::Asleep(registers) => {
                let Some(bytes) = remote::stack_of_sleeper(record.tid, registers.sp) else {
                    return Ok(());
                };
                stack_of_sleeper = bytes;
                let sample = Sample { kind: SampleKind::Asleep, call: None, weight: 1 };
                Fact::RawSample { copy: StackCopy { registers, bytes: &stack_of_sleeper }, sample }
            }
            ref fact => fact.clone(),
        };
        let shifted = Record { ts, fact, ..*record };
        if let Some(remapper) = remapper {
            remapper.follow(&shifted, symbolizer, sink)?;
        }
        tasks.pass(&shifted, symbolizer, sink)?;
        // Other Records come in groups that must stay together.
        if matches!(
            record.fact,
            Fact::Tick | Fact::Exit { .. } | Fact::CallOver { .. } | Fact::RawSample { .. }
        ) {
            tasks.release(record.ts, ts, symbolizer, sink)?;
        }
        // Past the end, the stream no longer shows whether a thread has stayed in its call.
        if let (Fact::Tick, Some(holders), false) = (&record.fact, holders, self.has_overrun) {
            holders.tick(record.ts, tasks, &mut holders::Output { ts, symbolizer, sink })?;
        }
        if matches!(record.fact, Fact::Asleep { .. }) {
            return Ok(());
        }
        sampler.observe(record, ts, sink)
    }
}

struct Postprocessing<'a> {
    postprocessor: &'a mut Postprocessor,
    sink: &'a mut dyn Sink,
}

impl Sink for Postprocessing<'_> {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.postprocessor.take(record, self.sink)
    }
}
