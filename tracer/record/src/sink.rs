//! Where Records go.

use anyhow::Result;

use super::Record;

pub trait Sink {
    fn record(&mut self, record: &Record<'_>) -> Result<()>;

    /// The source has nothing more for the moment, so what is buffered should be written.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl<S: Sink + ?Sized> Sink for &mut S {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        (**self).record(record)
    }

    fn flush(&mut self) -> Result<()> {
        (**self).flush()
    }
}

impl Sink for () {
    fn record(&mut self, _: &Record<'_>) -> Result<()> {
        Ok(())
    }
}

impl<A: Sink, B: Sink> Sink for (A, B) {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.0.record(record).and_then(|()| self.1.record(record))
    }

    fn flush(&mut self) -> Result<()> {
        self.0.flush().and_then(|()| self.1.flush())
    }
}
