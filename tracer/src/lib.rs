//! A syscall and scheduler tracer that says what each event means.
//!
//! Data flows one way: a `source` yields Records, the `model` annotates them, and a `view` shows them.
//! The command line is the interface; this library offers nothing else.

mod cli;
mod daemon;
mod escape;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod model;
mod record;
mod recording;
mod source;
mod symbols;
mod syscall;
mod units;
mod view;

pub use cli::main;
