//! What yields Records: a live trace or a recording.

use anyhow::Result;

use super::{Ending, Sink};

pub trait Source {
    /// Passes on the next batch of Records, and says whether more may follow. A live source waits
    /// for about a tick at most.
    fn pump(&mut self, sink: &mut dyn Sink) -> Result<Flow>;

    fn run(&mut self, sink: &mut dyn Sink) -> Result<Ending> {
        loop {
            let flow = self.pump(sink)?;
            sink.flush()?;
            if let Flow::Ended(ending) = flow {
                return Ok(ending);
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    More,
    Ended(Ending),
}
