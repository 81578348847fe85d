//! The eBPF backend.
//!
//! One thread only empties the kernel's rings into a bounded queue, so that a pause in symbolizing
//! or writing costs no events. The caller's thread decodes them.

mod btf;
mod decode;
mod drain;
mod maps;
mod preemption;
mod probes;
mod programs;
mod ring;
mod rings;
mod sampling;
mod sleepers;
pub mod support;
mod uprobes;

use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};

use decode::Decoder;
use drain::{Batch, Drain, Surveys};
pub use probes::{Confinement, Probes};
pub use programs::Extras;

use super::{Collector, Request, Stop, Visibility};
use crate::record::{Backend, Flow, Sink, Source};

pub struct Ebpf {
    batches: Option<Receiver<Batch>>,
    spent: SyncSender<Vec<u8>>,
    drain: Option<JoinHandle<Probes>>,
    decoder: Decoder,
    stop: Stop,
    visibility: Visibility,
}

/// A start that failed, with the probes detached if they have survived it.
pub struct Failure {
    pub error: anyhow::Error,
    pub probes: Option<Probes>,
}

impl Ebpf {
    /// Loads the probes that this one trace needs, and starts it.
    pub fn start(request: Request) -> Result<Self> {
        let extras = Extras { faults: request.faults, samples: request.capture.sample_rate > 0 };
        let probes = Probes::load(request.buffer_bytes, extras)?;
        Self::begin(probes, request, None, Surveys::Here).map_err(|failure| failure.error)
    }

    /// Reads neither the memory nor the maps of a process. It yields `Listed` Records instead, so
    /// that the client can, with no rights but its own.
    pub fn start_for_client(
        probes: Probes,
        request: Request,
        confinement: Option<Confinement>,
    ) -> Result<Self, Box<Failure>> {
        Self::begin(probes, request, confinement, Surveys::ByClient)
    }

    fn begin(
        probes: Probes,
        request: Request,
        confinement: Option<Confinement>,
        surveys: Surveys,
    ) -> Result<Self, Box<Failure>> {
        let (sender, batches) = sync_channel(drain::queue_length(probes.rings.capacity()));
        let (spent, to_reuse) = sync_channel(drain::SPARE_BUFFERS);
        let (report_gap, gaps) = channel();
        let mut drain = Drain::new(probes, request.clone(), sender, to_reuse, gaps, surveys);
        let losses = match drain.begin(confinement) {
            Ok(losses) => losses,
            Err(error) => return Err(Failure { error, probes: Some(drain.abandon()) }.into()),
        };
        let visibility = Visibility {
            backend: Backend::Ebpf,
            switches: true,
            wakes: true,
            faults: request.faults,
            samples: request.capture.sample_rate > 0,
            cpu_samples: drain.has_timer(),
            kernel_samples: drain.has_timer(),
            tasks: true,
        };
        let drain = std::thread::Builder::new().name("drain".into()).spawn(|| drain.run());
        let drain = drain.context("cannot start a thread");
        Ok(Self {
            batches: Some(batches),
            spent,
            drain: Some(drain.map_err(|error| Failure { error, probes: None })?),
            decoder: Decoder::new(request.clock, &request.capture, losses, report_gap),
            stop: request.stop,
            visibility,
        })
    }

    /// Stops, and returns the probes. They are still attached only if nothing was left to trace.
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
                ring::messages(&bytes)
                    .try_for_each(|message| self.decoder.decode(message, sink))?;
                // With enough in reserve, this one is freed.
                let _ = self.spent.try_send(bytes);
            }
            Batch::Records(records) => records.replay(sink)?,
            Batch::CaughtUp { ts, losses } => self.decoder.caught_up(ts, losses, sink)?,
            Batch::Ended(ending) => return ending.map(Flow::Ended),
        }
        Ok(Flow::More)
    }
}

impl Collector for Ebpf {
    fn visibility(&self) -> Visibility {
        self.visibility
    }
}

impl Drop for Ebpf {
    fn drop(&mut self) {
        self.retire();
    }
}
