//! The tracer as a user runs it, on the real kernel, against truth that it did not produce.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[macro_use]
mod support;

mod account;
mod attach;
mod binaries;
mod containers;
mod crashes;
mod daemon;
mod doctor;
mod errors;
mod everyday;
mod findings;
mod futexes;
mod holders;
mod html;
mod identity;
mod injection;
mod io_uring;
mod json_fields;
mod launch;
mod light;
mod locks;
mod loss;
mod many_cpus;
mod mappings;
mod members;
mod notices;
mod options;
mod outputs;
mod parity;
mod peaks;
mod perfetto;
mod preemption;
mod profile;
mod ptrace;
mod recordings;
mod ripgrep;
mod roles;
mod runtimes;
mod scheduler;
mod score;
mod shipped;
mod signals;
mod soak;
mod stop_the_world;
mod tasks;
mod thread_habits;
mod throttling;
mod time;
mod timers;
mod top;
mod verify;
