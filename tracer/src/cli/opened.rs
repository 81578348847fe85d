//! A trace that is ready to be read, live or from a recording.

use std::fs::File;
use std::io::BufReader;

use anyhow::Result;

use crate::record::{Flow, Sink, Source};
use crate::recording::Reader;
use crate::source::live::{Live, Verdict};

pub enum Opened {
    Live(Box<Live>),
    Replay { reader: Box<Reader<BufReader<File>>>, size: Option<u64> },
}

impl Opened {
    pub fn source(&mut self) -> &mut dyn Source {
        match self {
            Self::Live(live) => &mut **live,
            Self::Replay { reader, .. } => &mut **reader,
        }
    }

    /// How much of a recording has been read, in percent.
    pub fn progress(&self) -> Option<u64> {
        match self {
            Self::Replay { reader, size } => (reader.bytes_read * 100).checked_div((*size)?),
            Self::Live(_) => None,
        }
    }

    /// Gives `sink` the whole trace, and calls `between` after each batch.
    pub fn drain<S: Sink>(
        mut self,
        sink: &mut S,
        mut between: impl FnMut(&Self, &S),
    ) -> Result<Verdict> {
        let outcome = loop {
            match self.source().pump(sink).and_then(|flow| sink.flush().map(|()| flow)) {
                Ok(Flow::More) => between(&self, sink),
                ended => break ended,
            }
        };
        // Even after a failure, so that a launched command is not left behind.
        let verdict = self.conclude();
        outcome.map(|_| verdict)
    }

    pub fn conclude(self) -> Verdict {
        match self {
            Self::Live(live) => live.conclude(),
            Self::Replay { .. } => Verdict::Status(0),
        }
    }
}
