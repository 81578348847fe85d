//! tokio, from 1.38 on. How a probe reads the running task is in `tracer-ebpf/src/tokio.rs`.
//!
//! A task is one allocation, its *cell*: a header, the scheduler, the id, the future, and a trailer.
//! The header points at a vtable, of which there is one for each kind of future and of scheduler.

mod boxed;
mod cell;
mod deadlines;
mod futures;
mod holds;
mod lists;
mod names;
mod own_code;
mod parked;
mod program;
mod progress;
mod shortcuts;
mod trail;
mod unordered;
mod waits;

pub use cell::Cell;
pub use holds::{Holds, begin_drop};
pub use lists::Lists;
pub use parked::Parked;
pub use program::{Hidden, Program};
pub use progress::Progress;
use tracer_ebpf::tokio::Peek;
use tracer_emulator::Memory;
pub use trail::{is_arc_around, strong_count};
pub use waits::{Examiner, Suspended, Wait};
use zerocopy::FromBytes;

/// A thread that has entered a runtime.
#[derive(Clone, Copy)]
pub struct RuntimeThread {
    pub thread_pointer: u64,
    /// A stack pointer somewhere below the frame in which the thread entered.
    pub sp: u64,
}

impl RuntimeThread {
    /// Whether it is in `block_on`, and not in a task.
    pub fn is_in_block_on(self, memory: &dyn Memory, program: &Program) -> bool {
        let context = program.layout.read(&Peeker(memory), self.thread_pointer);
        context.is_some_and(|context| context.is_entered && context.id == 0)
    }

    pub fn is_in_runtime(self, memory: &dyn Memory, program: &Program) -> bool {
        program.layout.read(&Peeker(memory), self.thread_pointer).is_some_and(|it| it.is_entered)
    }

    /// Whether it polls spawned tasks, and is not merely in `block_on`.
    pub fn is_worker(self, memory: &dyn Memory, program: &Program) -> bool {
        let context = program.layout.read(&Peeker(memory), self.thread_pointer);
        context.is_some_and(|context| context.is_entered && context.scheduler != 0)
    }
}

/// Lets the code that the probes share read any [`Memory`].
pub struct Peeker<'a>(pub &'a dyn Memory);

impl Peek for Peeker<'_> {
    fn peek<T: FromBytes>(&self, addr: u64) -> Option<T> {
        let mut buffer = [0; 128];
        let bytes = buffer.get_mut(..size_of::<T>())?;
        self.0.read(addr, bytes).then(|| T::read_from_bytes(bytes).ok())?
    }

    fn repeat(&self, times: u32, body: impl FnMut(u32) -> bool) {
        (0..times).all(body);
    }
}
