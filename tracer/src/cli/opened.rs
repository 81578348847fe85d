//! A trace that is ready to be read, live or from a recording.

use std::fs::File;
use std::io::BufReader;

use anyhow::Result;
use tracer_capture::live::{Live, TracerExit};
use tracer_record::{Flow, Sink, Source};
use tracer_recording::Reader;
use tracer_recording::redact::{Redaction, Redactor, WHAT_IS_LEFT};
use tracer_symbols::Renamer;

use super::coverage::Coverage;

pub const REDACT_HELP: &str =
    "Leave out the contents of buffers, the arguments of commands and the environment";

pub enum Opened {
    Live(Box<Live>),
    Replay {
        reader: Box<Reader<BufReader<File>>>,
        size: Option<u64>,
        renamer: Box<Renamer>,
        coverage: Box<Coverage>,
    },
    Redacted(Box<Self>, Box<Redactor>),
}

impl Opened {
    pub fn redacted(self, redaction: Option<Redaction>) -> Self {
        match redaction {
            Some(redaction) => Self::Redacted(Box::new(self), Redactor::new(redaction).into()),
            None => self,
        }
    }

    fn pump(&mut self, sink: &mut impl Sink) -> Result<Flow> {
        match self {
            Self::Live(live) => live.pump(sink),
            Self::Redacted(inner, redactor) => inner.pump(&mut redactor.before(sink)),
            Self::Replay { reader, renamer, coverage, .. } => {
                reader.pump(&mut renamer.before((sink, &mut **coverage)))
            }
        }
    }

    /// How much of a recording has been read, in percent.
    pub fn progress(&self) -> Option<u64> {
        match self {
            Self::Replay { reader, size, .. } => (reader.bytes_read() * 100).checked_div((*size)?),
            Self::Live(_) => None,
            Self::Redacted(inner, _) => inner.progress(),
        }
    }

    /// Gives `sink` the whole trace, and calls `between` after each batch.
    pub fn drain<S: Sink>(
        mut self,
        sink: &mut S,
        mut between: impl FnMut(&Self, &S),
    ) -> Result<TracerExit> {
        let outcome = loop {
            match self.pump(sink).and_then(|flow| sink.flush().map(|()| flow)) {
                Ok(Flow::More) => between(&self, sink),
                ended => break ended,
            }
        };
        // The closure may hold a progress line, which has to go before anything more is said.
        drop(between);
        if outcome.is_ok() {
            self.give_notices();
        }
        // Conclude even after a failure, so that a launched command is not left behind.
        let exit = self.conclude();
        outcome.map(|_| exit)
    }

    fn give_notices(&self) {
        match self {
            Self::Live(_) => {}
            Self::Replay { coverage, .. } => coverage.report(),
            Self::Redacted(inner, redactor) => {
                inner.give_notices();
                // A page says this itself.
                if redactor.redaction == Redaction::Stored {
                    log::info!("{WHAT_IS_LEFT}");
                }
            }
        }
    }

    pub fn conclude(self) -> TracerExit {
        match self {
            Self::Live(live) => live.conclude(),
            Self::Redacted(inner, _) => inner.conclude(),
            Self::Replay { .. } => TracerExit::Status(0),
        }
    }
}
