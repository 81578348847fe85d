//! Watches running processes, and yields Records in order: by eBPF, by ptrace or through a daemon.
//!
//! A backend reports what it sees, and says what it cannot. [`live::Live`] then adds all that takes the
//! program's memory, its binaries or `/proc`: names, async tasks, lock holders and resource usage.
//!
//! It may not know what is made of the Records. Whatever needs the program at hand is worked out here,
//! so that the analysis gives the same answers from a recording.

mod clock;
mod details;
pub mod doctor;
pub mod ebpf;
mod heaps;
pub mod holders;
pub mod injection;
pub mod interrupt;
pub mod launch;
pub mod live;
pub mod members;
mod open_files;
mod orders;
mod pace;
mod perf_event;
mod perf_ring;
mod pipeline;
mod privileges;
pub mod process;
pub mod protocol;
mod protocols;
pub mod ptrace;
mod remote;
mod resident;
mod runtimes;
pub mod socket;
mod socket_diag;
mod survey;
pub mod tasks;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use clock::{Clock, thread_cpu_time};
pub use orders::{Order, Orders};
use tracer_record::{Backend, Flow, Nanos, Pid, RawSink};
use tracer_syscall::CaptureSpec;

/// A live source sends a `Tick` this often, so that held events come out when the program is idle.
pub const TICK: Nanos = 50_000_000;

/// A backend at work on running processes. [`live::Live`] adds `Begin`, `Finish` and symbols.
pub trait Collector {
    /// Passes on the next batch, and says whether more may follow. It waits for about a tick at most.
    fn pump(&mut self, sink: &mut dyn RawSink) -> anyhow::Result<Flow>;

    fn visibility(&self) -> Visibility;

    /// The wait status of the launched command, if it was this backend that reaped it.
    fn reaped(&self) -> Option<i32> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Visibility {
    pub backend: Backend,
    pub switches: bool,
    pub wakes: bool,
    pub faults: bool,
    /// Stacks for calls and sleeps, for time on a CPU, and for the part of that in the kernel.
    pub samples: bool,
    pub cpu_samples: bool,
    pub kernel_samples: bool,
    pub tasks: bool,
    /// Some of the uprobes that were ordered before the start are in place.
    pub uprobes: bool,
}

/// What a backend is asked to do.
#[derive(Clone, Debug)]
pub struct Request {
    pub tracees: Tracees,
    pub capture: CaptureSpec,
    pub clock: Clock,
    pub stop: Stop,
    pub orders: Orders,
    /// The trace goes on when no process is left, since others may be adopted.
    pub awaits_more: bool,
}

#[derive(Clone, Debug)]
pub enum Tracees {
    /// Our child, held before its `execve`.
    Launched(Pid),
    Attached(Vec<Pid>),
}

impl Tracees {
    pub fn pids(&self) -> &[Pid] {
        match self {
            Self::Launched(pid) => std::slice::from_ref(pid),
            Self::Attached(pids) => pids,
        }
    }
}

/// Tells a backend, from any thread, to stop watching. It then yields what it has, and ends.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
