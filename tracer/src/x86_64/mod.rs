//! Call numbers, registers and unwinding on x86-64.
//!
//! This is not yet all that is specific to it. `docs/architecture.md` lists the rest.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("the tracer runs on x86-64 Linux only");

pub mod calls;
pub mod registers;
pub mod structs;
pub mod unwind;
