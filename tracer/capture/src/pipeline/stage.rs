//! The one trait of the pipeline's stages, and what joins them.

use anyhow::Result;
use tracer_record::{RawRecord, RawSink, Record, Sink};

use super::Resolver;

/// One step between a backend and the [`Resolver`]. It passes on what it is given, and may add to it or
/// put something else in its place. All times are the backend's.
pub trait Stage {
    #[inline]
    fn record(&mut self, record: &Record<'_>, next: &mut impl Next) -> Result<()> {
        next.record(record)
    }

    #[inline]
    fn raw(&mut self, raw: &RawRecord<'_>, next: &mut impl Next) -> Result<()> {
        next.raw(raw)
    }

    fn then<N: Next>(&mut self, next: N) -> Joined<'_, Self, N> {
        Joined { stage: self, next }
    }
}

/// The rest of the pipeline, as a stage sees it.
pub trait Next: RawSink {
    /// For a stage that has to ask about the program's code or its tasks.
    fn resolver(&mut self) -> Resolver<'_>;
}

/// A stage that this trace does not need passes everything on.
impl<S: Stage> Stage for Option<S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>, next: &mut impl Next) -> Result<()> {
        match self {
            Some(stage) => stage.record(record, next),
            None => next.record(record),
        }
    }

    #[inline]
    fn raw(&mut self, raw: &RawRecord<'_>, next: &mut impl Next) -> Result<()> {
        match self {
            Some(stage) => stage.raw(raw, next),
            None => next.raw(raw),
        }
    }
}

pub struct Joined<'a, S: ?Sized, N> {
    stage: &'a mut S,
    next: N,
}

impl<S: Stage, N: Next> Sink for Joined<'_, S, N> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.stage.record(record, &mut self.next)
    }
}

impl<S: Stage, N: Next> RawSink for Joined<'_, S, N> {
    #[inline]
    fn raw(&mut self, raw: &RawRecord<'_>) -> Result<()> {
        self.stage.raw(raw, &mut self.next)
    }
}

impl<S: Stage, N: Next> Next for Joined<'_, S, N> {
    fn resolver(&mut self) -> Resolver<'_> {
        self.next.resolver()
    }
}
