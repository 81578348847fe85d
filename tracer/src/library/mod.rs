//! The public library: a recording, opened for its events or its report.
#![deny(missing_docs)]

mod error;
mod event;
mod report;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

pub use error::Error;
pub use event::{Event, EventKind, Events};
pub use report::{Finding, Frame, Report, Severity};
use tracer_record::{Flow, Sink, Source};
use tracer_recording::Reader;
use tracer_symbols::{DebugFiles, Renamer};

/// A recording of any release, open for reading. It is read once, for its events or for its report.
pub struct Recording {
    reader: Reader<Box<dyn Read>>,
    renamer: Renamer,
}

impl Recording {
    /// Opens a file that `tracer record`, `tracer dump` or a daemon has written.
    ///
    /// ```
    /// let outcome = tracer::Recording::open("Cargo.toml");
    /// assert!(matches!(outcome, Err(tracer::Error::NotARecording)));
    /// ```
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let file = BufReader::new(File::open(&path)?);
        Self::named(Box::new(file), path.as_ref().display().to_string())
    }

    /// Reads a recording from a pipe, from memory or from anything else.
    pub fn from_reader(input: impl Read + 'static) -> Result<Self, Error> {
        Self::named(Box::new(input), "the recording".into())
    }

    /// Returns every event, in the order of `tracer --format jsonl`. They are read as they are asked for.
    pub fn events(self) -> Events {
        Events::new(self)
    }

    /// Reads the whole recording, and returns what `tracer report` says of it.
    ///
    /// One that is damaged or cut short still has a report, which is not [`complete`](Report::complete).
    pub fn report(self) -> Result<Report, Error> {
        Report::of(self)
    }

    fn named(input: Box<dyn Read>, name: String) -> Result<Self, Error> {
        let reader = Reader::new(input, name).map_err(Error::from_reading)?;
        Ok(Self { reader, renamer: Renamer::new(DebugFiles::new(Vec::new())) })
    }

    fn pump(&mut self, sink: &mut impl Sink) -> Result<Flow, Error> {
        self.reader.pump(&mut self.renamer.before(sink)).map_err(Error::from_reading)
    }
}

impl std::fmt::Debug for Recording {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Recording").finish_non_exhaustive()
    }
}
