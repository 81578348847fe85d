//! The ptrace backend, which needs no privileges.
//!
//! The kernel takes ptrace requests from one thread only, and lets go of every tracee when that
//! thread ends. So ending it is how we detach, and no tracee has to be interrupted for that.

mod alarm;
mod attach;
mod calls;
mod follower;
mod lifecycle;
mod perf;
mod privilege;
mod rename;
mod restart;
pub mod seccomp;
mod stop;
pub mod support;
mod timeline;
mod waiter;

use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use follower::{Follower, Outcome};

use super::{Request, Sight, Stop, Tap};
use crate::record::{Flow, RecordBuf, Sink, Source};

/// When this many batches wait for the output, so does the program: nothing is dropped.
const QUEUE_LENGTH: usize = 16;

/// Which calls stop the program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stops {
    Every,
    /// Those that the [`seccomp::Filter`] of the launched command picks.
    Filtered,
    /// The same, where the calls that were not selected are neither kept nor counted.
    Fewest,
}

pub struct Ptrace {
    batches: Receiver<RecordBuf>,
    follower: Option<JoinHandle<Option<Outcome>>>,
    follower_tid: nix::unistd::Pid,
    stop: Stop,
    sight: Sight,
    reaped: Option<i32>,
}

impl Ptrace {
    pub fn start(request: Request, stops: Stops) -> Result<Self> {
        let (sender, batches) = sync_channel(QUEUE_LENGTH);
        let (report, started) = sync_channel(1);
        let stop = request.stop.clone();
        let follow = move || match Follower::begin(request, stops, sender) {
            Ok(follower) => {
                report.send(Ok((follower.sight(), nix::unistd::gettid()))).ok()?;
                Some(follower.run())
            }
            Err(error) => report.send(Err(error)).ok().and(None),
        };
        let follower = std::thread::Builder::new().name("ptrace".into()).spawn(follow);
        let follower = Some(follower.context("cannot start a thread")?);
        let (sight, follower_tid) = started.recv().context("the ptrace thread has died")??;
        Ok(Self { batches, follower, follower_tid, stop, sight, reaped: None })
    }

    fn join(&mut self) -> Option<Outcome> {
        let outcome = self.follower.take()?.join().ok().flatten();
        // A join returns a moment before the kernel detaches the thread's tracees.
        while Path::new(&format!("/proc/self/task/{}", self.follower_tid)).exists() {
            std::thread::sleep(Duration::from_micros(50));
        }
        outcome
    }
}

impl Source for Ptrace {
    fn pump(&mut self, sink: &mut dyn Sink) -> Result<Flow> {
        if let Ok(batch) = self.batches.recv() {
            return batch.replay(sink).map(|()| Flow::More);
        }
        let outcome = self.join().ok_or_else(|| anyhow!("the ptrace thread has died"))?;
        self.reaped = outcome.reaped;
        outcome.unsent.iter().try_for_each(|batch| batch.replay(sink))?;
        outcome.ending.map(Flow::Ended)
    }
}

impl Tap for Ptrace {
    fn sight(&self) -> Sight {
        self.sight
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
