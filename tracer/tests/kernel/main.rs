//! The tracer as a user runs it, on the real kernel, against truth that it did not produce.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[macro_use]
mod support;

mod attach;
mod containers;
mod daemon;
mod doctor;
mod errors;
mod findings;
mod html;
mod identity;
mod launch;
mod locks;
mod loss;
mod notices;
mod options;
mod outputs;
mod parity;
mod perfetto;
mod ptrace;
mod recordings;
mod released;
mod ripgrep;
mod roles;
mod runtimes;
mod scheduler;
mod signals;
mod soak;
mod thread_habits;
mod top;
