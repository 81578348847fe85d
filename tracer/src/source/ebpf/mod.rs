//! The eBPF backend.
//!
//! One thread only empties the kernel's ring into a bounded queue, so that a pause in symbolizing
//! or writing costs no events. The caller's thread decodes them.

mod btf;
mod decode;
mod drain;
mod probes;
mod ring;
pub mod support;

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};

use decode::Decoder;
use drain::{Batch, Drain};
pub use probes::{Confinement, Probes};

use super::{Flow, Request, Sight, Source, Stop, Tap};
use crate::record::{Backend, Sink};

pub struct Ebpf {
    batches: Option<Receiver<Batch>>,
    drain: Option<JoinHandle<Probes>>,
    decoder: Decoder,
    stop: Stop,
    faults: bool,
}

impl Ebpf {
    pub fn start(
        mut probes: Probes,
        request: Request,
        confinement: Option<Confinement>,
    ) -> Result<Self> {
        probes.configure(&request.capture, request.faults, confinement)?;
        let decoder = Decoder::new(request.clock, &request.capture, probes.losses()?);
        let (sender, batches) = sync_channel(drain::queue_length(probes.ring.capacity()));
        let (stop, faults) = (request.stop.clone(), request.faults);
        let drain = Drain::begin(probes, request, sender)?;
        let drain = std::thread::Builder::new().name("drain".into()).spawn(|| drain.run());
        Ok(Self {
            batches: Some(batches),
            drain: Some(drain.context("cannot start a thread")?),
            decoder,
            stop,
            faults,
        })
    }

    /// Stops, and returns the probes detached.
    pub fn retire(&mut self) -> Option<Probes> {
        self.stop.request();
        self.batches = None;
        self.drain.take()?.join().ok()
    }
}

impl Source for Ebpf {
    fn pump(&mut self, sink: &mut dyn Sink) -> Result<Flow> {
        let batch = self.batches.as_ref().and_then(|batches| batches.recv().ok());
        match batch.ok_or_else(|| anyhow!("the thread that reads the probes has died"))? {
            Batch::Messages(bytes) => {
                ring::messages(&bytes).try_for_each(|message| self.decoder.decode(message, sink))?
            }
            Batch::Records(records) => records.replay(sink)?,
            Batch::CaughtUp { ts, losses } => self.decoder.caught_up(ts, losses, sink)?,
            Batch::Ended(ending) => return ending.map(Flow::Ended),
        }
        Ok(Flow::More)
    }
}

impl Tap for Ebpf {
    fn sight(&self) -> Sight {
        Sight { backend: Backend::Ebpf, switches: true, wakes: true, faults: self.faults }
    }
}

impl Drop for Ebpf {
    fn drop(&mut self) {
        self.retire();
    }
}
