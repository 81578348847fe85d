//! Runs a little of a traced program's own code, on a private copy of its memory.
//!
//! Much of what we want to know is written down nowhere but in that code: what an async task waits
//! for is where its `poll` stops, and what a frame holds is what its cleanup would release. Running it
//! needs no debug information, and is right for whichever compiler and crate versions built it.
//!
//! Nothing here can affect the program or us. Writes go to the copy, no instruction reaches the real
//! CPU, calls out of the executable return at once, and every run has a budget. What cannot be known,
//! such as the result of such a call, is tracked as unknown, and a run stops rather than guess.
//!
//! It may not know of any runtime or lock, or reach a process: its callers hand it the memory.

#[cfg(any(target_arch = "aarch64", test))]
#[cfg_attr(
    not(target_arch = "aarch64"),
    allow(dead_code, reason = "it is built only to be tested")
)]
mod aarch64;
mod builtins;
mod executable;
mod loader;
mod memory;
mod run;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as cpu;
pub use cpu::first_cheap_probe_site;
pub use executable::{Executable, Image, Loaded, ThreadLocals};
pub use loader::load;
pub use memory::{Access, Memory, is_scratch, readable_words};
pub use run::{Atomic, AtomicKind, Run, Step, Stop};
#[cfg(target_arch = "x86_64")]
use x86_64 as cpu;
