//! The eBPF backend.
//!
//! One thread only empties the kernel's rings into a bounded queue, so that a pause in symbolizing
//! or writing costs no events. The caller's thread decodes them.
//!
//! Every message from the probes carries the count of drops so far, which puts a loss at its place
//! in the stream. Drops of calls that change memory or threads are counted separately. A probe that
//! the kernel has skipped is a loss of one process only.
//!
//! # Why the probes are as they are
//!
//! They attach to tracepoints, and need neither tracefs nor kprobes.
//!
//! - Traced processes are a byte each in an array, written at every fork. An untraced task leaves
//!   after one load. Nothing has to be removed at exit, and a reused pid starts afresh.
//! - A task iterator marks the first process and lists threads. It finds a global pid from inside a
//!   namespace, and gives attach each thread's registers without stopping it.
//! - Offsets come from the kernel's BTF at start-up. Rust emits no CO-RE relocations. One object
//!   runs on every supported kernel.
//! - Each CPU has a ring of its own, up to eight, and spills into the others. A shared ring's lock
//!   passes between CPUs at every event. One busy thread can still use the whole buffer.
//! - The rings are merged by time, which a probe reads before it takes its place. A cause then
//!   always comes out before its effect; `rings.rs` has the argument.
//! - Messages wake nobody; a thread drains the rings every 1 to 10 ms. A wake-up for each event
//!   costs several times the event, and adds context switches of its own.
//! - That thread only copies, into a queue twice the buffer's size. Reading a binary's line tables
//!   must not cost events.
//! - The rings are read by our own code. aya's reader publishes its position after each message,
//!   which every probe then has to fetch.
//! - A probe claims its scratch space with an atomic operation. On a kernel that preempts probes,
//!   another may run on the same CPU meanwhile.
//! - Entry and exit are separate messages. Otherwise a hang is invisible. Only calls with no
//!   arguments that cannot block, such as `getppid`, share one. A [folded](tracer_ebpf::call_fold)
//!   call's entry is sent as it goes to sleep.
//! - When `sys_exit` finds no open call, it sends the entry too. seccomp refuses a call before
//!   `sys_enter` fires.
//! - A futex wait carries 2 KiB of stack, an anonymous mmap 768 bytes. The return address and
//!   `[rbp+8]` name a lock in a release build, but not in a debug build, in pthreads or in
//!   parking_lot.
//! - A sample copies the stack up to its top, and is unwound outside. The probes need no unwind
//!   tables, and a recording keeps each distinct stack once.
//! - A call is sampled at its exit. Its stack has not changed, and its length is known, so slow
//!   calls can be favoured.
//! - For `-y`, a descriptor's path is read from its dentries. It is right even where the call that
//!   made it was not seen. The report's totals name descriptors from those calls instead, which
//!   costs the program nothing.
//! - A CPU's sample timer runs only while traced threads use that CPU, and up to 100 ms after. It
//!   would keep idle CPUs from resting. A thread that comes to another CPU wakes the tracer, which
//!   starts the timer there.
//! - Under `--light`, the first page fault in a file's code reports that file. By the time `/proc`
//!   is read, a library may have been replaced, or the process have crashed.
//! - Page faults are sampled too. An allocator may reserve a gigabyte in one call, so only the
//!   first touch of a page shows who grows the process.
//! - A write to stderr that begins as a panic's message is copied whole, with its stack. A panic
//!   makes no call of its own.
//! - A new image's areas are sent at exec. A short-lived child is gone before `/proc` can be read.

mod btf;
mod bursts;
mod decode;
mod drain;
mod folds;
mod light;
mod maps;
mod peaks;
mod pieces;
mod preemption;
mod probes;
mod programs;
#[cfg(target_arch = "x86_64")]
mod returns;
mod ring;
mod rings;
mod sampling;
mod sleepers;
pub mod support;
pub mod uprobes;

use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use decode::Decoder;
use drain::{Batch, Drain, Surveys};
use light::Unfolder;
pub use probes::{Confinement, Probes};
pub use programs::Extras;
use tracer_record::{Backend, Flow, RawSink};
use tracer_syscall::CaptureSpec;

use super::{Clock, Collector, Request, Stop, Visibility};

pub struct Ebpf {
    batches: Option<Receiver<Batch>>,
    spent: SyncSender<Vec<u8>>,
    drain: Option<JoinHandle<Probes>>,
    decoder: Decoder,
    /// Only a light trace has folds to put in order.
    unfolder: Option<Unfolder>,
    clock: Clock,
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
    pub fn start(request: Request, buffer_bytes: u32) -> Result<Self> {
        let CaptureSpec { sample_rate, is_light, faults, .. } = request.capture;
        let extras = Extras { calls: !is_light, faults, samples: sample_rate > 0 };
        let probes = Probes::load(buffer_bytes, extras)?;
        Self::begin(probes, request, None, Surveys::Here).map_err(|failure| failure.error)
    }

    /// Starts a trace that reads neither the memory nor the maps of a process. It yields `Listed`
    /// Records instead, so that the client can, with no rights but its own.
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
            faults: request.capture.faults,
            samples: request.capture.sample_rate > 0,
            cpu_samples: drain.has_timer(),
            kernel_samples: drain.has_timer(),
            tasks: true,
            uprobes: drain.has_uprobes(),
        };
        let drain = std::thread::Builder::new().name("tracer-drain".into()).spawn(|| drain.run());
        let drain = drain.context("cannot start a thread");
        Ok(Self {
            batches: Some(batches),
            spent,
            drain: Some(drain.map_err(|error| Failure { error, probes: None })?),
            decoder: Decoder::new(request.clock, &request.capture, losses, report_gap),
            unfolder: request.capture.is_light.then(Unfolder::default),
            clock: request.clock,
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

impl Collector for Ebpf {
    fn pump(&mut self, sink: &mut dyn RawSink) -> Result<Flow> {
        let batch = self.batches.as_ref().and_then(|batches| batches.recv().ok());
        let Self { decoder, unfolder, clock, .. } = self;
        match batch.ok_or_else(|| anyhow!("the thread that reads the probes has died"))? {
            Batch::Messages(bytes) => {
                let mut messages = ring::messages(&bytes);
                match unfolder {
                    Some(unfolder) => messages.try_for_each(|message| unfolder.hold(message))?,
                    None => messages.try_for_each(|message| decoder.decode(message, sink))?,
                }
                drop(messages);
                // With enough buffers in reserve, this one is freed.
                let _ = self.spent.try_send(bytes);
            }
            Batch::Survey(ts, records) => match unfolder {
                Some(unfolder) => unfolder.hold_survey(clock.zero() + ts, records),
                None => records.replay_raw(sink)?,
            },
            Batch::CaughtUp { mut ts, losses, folds } => {
                if let Some(unfolder) = unfolder {
                    let horizon = unfolder.look(clock.zero() + ts, folds);
                    unfolder.release(horizon, decoder, sink)?;
                    ts = clock.since_start(horizon);
                }
                decoder.caught_up(ts, losses, sink)?;
            }
            Batch::Ended(ending) => {
                if let Some(unfolder) = unfolder {
                    unfolder.take_states_before(u64::MAX);
                    unfolder.release(u64::MAX, decoder, sink)?;
                }
                return ending.map(Flow::Ended);
            }
        }
        Ok(Flow::More)
    }

    fn visibility(&self) -> Visibility {
        self.visibility
    }
}

impl Drop for Ebpf {
    fn drop(&mut self) {
        self.retire();
    }
}
