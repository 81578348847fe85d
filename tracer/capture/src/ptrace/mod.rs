//! The ptrace backend, which needs no privileges.
//!
//! The kernel takes ptrace requests from one thread only, and lets go of every tracee when that
//! thread ends. So ending it is how we [`detach`], and no thread that is in a call is interrupted.
//!
//! It captures by the same plans as eBPF, so calls, names and roles come out the same. Switches, page
//! faults and samples come from perf's per-task records, and the switches that our own stops cause are
//! labelled and left out of the counts. It cannot see wake-ups, who preempted a thread or sent a
//! signal, whether a sleep is uninterruptible, a fault's kind of access, or io_uring's operations and
//! workers. A CPU that comes online during the trace has no switches or samples, which counts as a
//! loss. At Ctrl-Z the tracer stops after the program has.

mod alarm;
pub(crate) mod arch;
mod attach;
mod calls;
mod detach;
mod event_loop;
mod lifecycle;
mod merger;
mod perf;
mod privilege;
mod rename;
mod restart;
mod samples;
pub mod seccomp;
mod stop;
pub mod support;
mod tampering;
mod tasks;
mod timeouts;
mod waiter;

use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use event_loop::{EventLoop, LoopEnd};
use tracer_record::{Flow, RawSink, RecordBuf};

use super::injection::Injections;
use super::{Collector, Request, Stop, Visibility};

/// When this many batches wait for the output, so does the program: nothing is dropped.
const QUEUE_LENGTH: usize = 16;

/// Which calls stop the program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stops {
    Every,
    /// The calls that the [`seccomp::Filter`] of the launched command picks.
    Filtered,
    /// The same calls, where those that were not selected are neither kept nor counted.
    Fewest,
}

pub struct Ptrace {
    batches: Receiver<RecordBuf>,
    event_loop: Option<JoinHandle<Option<LoopEnd>>>,
    loop_tid: nix::unistd::Pid,
    stop: Stop,
    visibility: Visibility,
    reaped: Option<i32>,
}

impl Ptrace {
    pub fn start(request: Request, stops: Stops, injections: Injections) -> Result<Self> {
        let (sender, batches) = sync_channel(QUEUE_LENGTH);
        let (report, started) = sync_channel(1);
        let stop = request.stop.clone();
        let follow = move || match EventLoop::begin(request, stops, injections, sender) {
            Ok(event_loop) => {
                report.send(Ok((event_loop.visibility(), nix::unistd::gettid()))).ok()?;
                Some(event_loop.run())
            }
            Err(error) => report.send(Err(error)).ok().and(None),
        };
        let event_loop = std::thread::Builder::new().name("tracer-ptrace".into()).spawn(follow);
        let event_loop = Some(event_loop.context("cannot start a thread")?);
        let (visibility, loop_tid) = started.recv().context("the ptrace thread has died")??;
        Ok(Self { batches, event_loop, loop_tid, stop, visibility, reaped: None })
    }

    fn join(&mut self) -> Option<LoopEnd> {
        let outcome = self.event_loop.take()?.join().ok().flatten();
        // A join returns a moment before the kernel detaches the thread's tracees.
        while Path::new(&format!("/proc/self/task/{}", self.loop_tid)).exists() {
            std::thread::sleep(Duration::from_micros(50));
        }
        outcome
    }
}

impl Collector for Ptrace {
    fn pump(&mut self, sink: &mut dyn RawSink) -> Result<Flow> {
        if let Ok(batch) = self.batches.recv() {
            return batch.replay_raw(sink).map(|()| Flow::More);
        }
        let outcome = self.join().ok_or_else(|| anyhow!("the ptrace thread has died"))?;
        self.reaped = outcome.reaped;
        outcome.unsent.iter().try_for_each(|batch| batch.replay_raw(sink))?;
        outcome.ending.map(Flow::Ended)
    }

    fn visibility(&self) -> Visibility {
        self.visibility
    }

    fn reaped(&self) -> Option<i32> {
        self.reaped
    }
}

impl Drop for Ptrace {
    fn drop(&mut self) {
        self.stop.request();
        self.join();
    }
}
