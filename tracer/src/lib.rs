//! A syscall and scheduler tracer that says what each event means.
//!
//! Data flows one way: a `source` yields Records, the `model` annotates them, `findings` say
//! what is wrong, and a `view` shows it all.
//! The command line is the interface; this library offers nothing else.

mod cli;
mod daemon;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
#[cfg(test)]
mod manual;

pub use cli::main;
