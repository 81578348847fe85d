//! Runs a little of a traced program's own code, on a private copy of its memory.
//!
//! Much of what we want to know is written down nowhere but in that code: what an async task waits
//! for is where its `poll` stops, and what a frame holds is what its cleanup would release. Running it
//! needs no debug information, and is right for whichever compiler and crate versions built it.
//!
//! Nothing here can affect the program or us. Writes go to the copy, no instruction reaches the real
//! CPU, calls out of the executable return at once, and every run has a budget. What cannot be known,
//! such as the result of such a call, is tracked as unknown, and a run stops rather than guess.

mod builtins;
mod executable;
mod memory;
mod run;
mod x86_64;

pub use executable::{Executable, Image, Loaded};
pub use memory::{Access, Memory, is_scratch};
pub use run::{Atomic, AtomicKind, Run, Step, Stop};
pub use x86_64::first_cheap_probe_site;
