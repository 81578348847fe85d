//! Turns what a backend yields into the Records of a trace.
//!
//! ```text
//! backend ─> window ─> stages ─> resolver ─> retiming ─> sink
//! ```
//!
//! The window drops what came before the command's `execve` or after `--duration`. Each [`Stage`] adds
//! what takes `/proc` or the program's memory, in the order of [`Stages::join`]. The [`Resolver`] names
//! code and tasks, and nothing raw gets past it. Last, times are made to count from the first Record.

#[cfg_attr(not(target_arch = "x86_64"), path = "no_accesses.rs")]
mod accesses;
mod lost_ends;
mod namer;
mod panics;
mod remapper;
mod resolver;
mod sampler;
mod sleeping_stacks;
mod stage;
mod zombies;

use anyhow::Result;
use lost_ends::LostEnds;
use namer::Namer;
pub use panics::PanicProbes;
use remapper::Remapper;
pub use resolver::Resolver;
use sampler::Sampler;
use sleeping_stacks::SleepingStacks;
pub use stage::{Next, Stage};
use tracer_record::{
    Control, Ending, Fact, Nanos, Pid, RawRecord, RawSink, Record, Session, Sink, Stamped,
};
use tracer_symbols::Symbolizer;
use tracer_syscall::nr;
use zombies::Zombies;

use crate::heaps::HeapSource;
use crate::holders::HolderSource;
use crate::injection::Arbiter;
use crate::live::Options;
use crate::protocols::Listener;
use crate::tasks::TaskSource;
use crate::{Clock, Order, Orders};

pub struct Pipeline {
    before_exec: bool,
    is_light: bool,
    /// The session waits here for the first Record.
    session: Option<Box<Session>>,
    /// The backend's time of the latest Record.
    latest: Nanos,
    has_overrun: bool,
    stages: Stages,
    tasks: TaskSource,
    symbolizer: Symbolizer,
    accesses: accesses::Accesses,
    output: Output,
    orders: Orders,
}

struct Stages {
    sleeping_stacks: SleepingStacks,
    lost_ends: LostEnds,
    listener: Option<Listener>,
    sampler: Sampler,
    zombies: Option<Zombies>,
    heaps: Option<HeapSource>,
    holders: Option<HolderSource>,
    namer: Option<Namer>,
    panics: Option<PanicProbes>,
    remapper: Option<Remapper>,
}

impl Stages {
    /// The first three make Records that a backend could have made, so all others must see those. The
    /// remapper comes last, since it must tell the resolver of new code just before a stack needs it.
    #[inline]
    fn join<'a>(&'a mut self, resolver: Resolver<'a>) -> impl RawSink {
        let Self {
            sleeping_stacks,
            lost_ends,
            listener,
            sampler,
            zombies,
            heaps,
            holders,
            namer,
            panics,
            remapper,
        } = self;
        let last = namer.then(panics.then(remapper.then(resolver)));
        let rest = sampler.then(zombies.then(heaps.then(holders.then(last))));
        sleeping_stacks.then(lost_ends.then(listener.then(rest)))
    }
}

struct Output {
    /// The backend's time of the first Record. Loading the probes is no part of the trace.
    zero: Nanos,
    /// Where `--duration` ends the trace. A backend that is busy or blocked stops later than that.
    end: Nanos,
    arbiter: Option<Box<dyn Arbiter>>,
}

impl Pipeline {
    pub fn new(
        session: Session,
        options: &Options,
        (clock, orders): (Clock, Orders),
        launched: Option<Pid>,
        (tasks, panics, symbolizer): (TaskSource, Option<PanicProbes>, Symbolizer),
    ) -> Self {
        let Options { capture, duration, samples_memory, inspects, .. } = options;
        let end = duration.and_then(|end| end.as_nanos().try_into().ok()).unwrap_or(Nanos::MAX);
        Self {
            before_exec: launched.is_some(),
            is_light: capture.is_light,
            session: Some(Box::new(session)),
            latest: 0,
            has_overrun: false,
            stages: Stages {
                sleeping_stacks: SleepingStacks(capture.clone()),
                lost_ends: LostEnds::new(clock),
                listener: capture.follows_requests.then(|| Listener::new(capture.clone())),
                sampler: Sampler::new(clock, *samples_memory, capture, launched),
                zombies: tasks.pace().map(|pace| Zombies::new(clock, pace)),
                heaps: tasks.pace().map(|pace| HeapSource::new(clock, pace)),
                holders: inspects.then(|| HolderSource::new(clock)),
                namer: capture.names.then(|| Namer::new(launched)),
                panics,
                remapper: capture.is_light.then(|| Remapper::new(clock)),
            },
            tasks,
            symbolizer,
            accesses: accesses::Accesses::default(),
            output: Output { zero: 0, end, arbiter: None },
            orders,
        }
    }

    pub fn set_arbiter(&mut self, arbiter: Box<dyn Arbiter>) {
        self.output.arbiter = Some(arbiter);
    }

    /// Returns what takes one batch from the backend.
    pub fn before<'a>(&'a mut self, sink: &'a mut dyn Sink) -> impl RawSink {
        self.tasks.collect();
        Batch { pipeline: self, sink }
    }

    /// Whether something happened after `--duration`, and was left out.
    pub fn has_overrun(&self) -> bool {
        self.has_overrun
    }

    pub fn follows(&self, pid: Pid) -> bool {
        self.symbolizer.follows(pid)
    }

    /// `abandoned` is the number of events that there was no time to pass on.
    pub fn finish(&mut self, ending: Ending, abandoned: u64, sink: &mut dyn Sink) -> Result<()> {
        self.begin(0, sink)?;
        let mut sink = Retiming { output: &mut self.output, sink };
        self.tasks.finish(self.latest, &mut self.symbolizer, &mut sink)?;
        if let Some(heaps) = &mut self.stages.heaps {
            let (tasks, symbolizer, accesses) =
                (&mut self.tasks, &mut self.symbolizer, &mut self.accesses);
            heaps.finish(self.latest, Resolver { tasks, symbolizer, accesses, sink: &mut sink })?;
        }
        if abandoned > 0 {
            let lost = Fact::Lost { count: abandoned, vital: false };
            sink.record(&Record::global(self.latest, lost))?;
        }
        sink.record(&Record::global(self.latest, Fact::Finish(ending)))
    }

    #[cold]
    fn begin(&mut self, ts: Nanos, sink: &mut dyn Sink) -> Result<()> {
        let Some(mut session) = self.session.take() else { return Ok(()) };
        self.symbolizer.count_time_from(session.started);
        self.output.zero = ts;
        session.started += ts;
        let mut sink = Retiming { output: &mut self.output, sink };
        sink.record(&Record::global(ts, Fact::Begin(session)))
    }

    fn begins_command(&self, fact: &Fact<'_>) -> bool {
        // In a light trace, the first that is sure to be heard of an exec is the new name.
        matches!(
            (fact, self.is_light),
            (Fact::Lost { .. }, _)
                | (Fact::Rename(_), true)
                | (Fact::Enter { nr: nr::EXECVE, .. }, false)
        )
    }

    /// Whether something at this time belongs in the trace. What `is_timeless` does, however late it comes.
    #[inline]
    fn admits(&mut self, ts: Nanos, is_timeless: bool, sink: &mut dyn Sink) -> Result<bool> {
        if self.before_exec {
            return Ok(false);
        }
        if self.session.is_some() {
            self.begin(ts, sink)?;
        }
        if ts.saturating_sub(self.output.zero) > self.output.end && !is_timeless {
            self.has_overrun = true;
            // From here on, the stream no longer shows whether a thread has stayed in its call.
            self.stages.holders = None;
            return Ok(false);
        }
        self.latest = self.latest.max(ts);
        Ok(true)
    }
}

struct Batch<'a> {
    pipeline: &'a mut Pipeline,
    sink: &'a mut dyn Sink,
}

impl Sink for Batch<'_> {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let pipeline = &mut *self.pipeline;
        pipeline.before_exec = pipeline.before_exec && !pipeline.begins_command(&record.fact);
        // A loss is reported after the fact, so it may be of events from before the end.
        let is_timeless = matches!(record.fact, Fact::Tick | Fact::Lost { .. });
        if !pipeline.admits(record.ts, is_timeless, self.sink)? {
            return Ok(());
        }
        let Pipeline { stages, tasks, symbolizer, accesses, output, .. } = pipeline;
        let sink = &mut Retiming { output, sink: self.sink };
        stages.join(Resolver { tasks, symbolizer, accesses, sink }).record(record)
    }
}

impl RawSink for Batch<'_> {
    fn raw(&mut self, raw: &RawRecord<'_>) -> Result<()> {
        if !self.pipeline.admits(raw.ts, false, self.sink)? {
            return Ok(());
        }
        let Pipeline { stages, tasks, symbolizer, accesses, output, .. } = &mut *self.pipeline;
        let sink = &mut Retiming { output, sink: self.sink };
        stages.join(Resolver { tasks, symbolizer, accesses, sink }).raw(raw)
    }

    fn control(&mut self, &Stamped { tid, ref fact, .. }: &Stamped<Control<'_>>) -> Result<()> {
        match fact {
            Control::Candidate => {
                let arbiter = self.pipeline.output.arbiter.as_ref();
                let is_chosen = arbiter.is_some_and(|arbiter| arbiter.chooses_call_of(tid));
                self.pipeline.orders.give(Order::Verdict { tid, is_chosen });
            }
            Control::CallName { .. } => {}
        }
        Ok(())
    }
}

/// Turns the backend's times into the trace's.
struct Retiming<'a> {
    output: &'a mut Output,
    sink: &'a mut dyn Sink,
}

impl Sink for Retiming<'_> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let Output { zero, end, arbiter } = self.output;
        let record = Record { ts: record.ts.saturating_sub(*zero).min(*end), ..record.clone() };
        if let Some(arbiter) = arbiter {
            arbiter.record(&record)?;
        }
        self.sink.record(&record)
    }
}
