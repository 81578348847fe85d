//! The model that takes what falls out of a flight recorder's window.

use anyhow::Result;
use tracer_record::{Nanos, Record, Sink, Summarizer};

use super::{Model, ModelOptions};

pub struct Trailing(Model<()>);

impl Default for Trailing {
    fn default() -> Self {
        // The profile knows the stacks of the sleeps that reach into the window.
        Self(Model::new(ModelOptions { profile: true, ..ModelOptions::default() }, ()))
    }
}

impl Sink for Trailing {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.0.record(record)
    }
}

impl Summarizer for Trailing {
    fn now(&self) -> Nanos {
        self.0.now()
    }

    fn summarize(&self, sink: &mut dyn Sink) -> Result<()> {
        self.0.summarize(sink)
    }
}
