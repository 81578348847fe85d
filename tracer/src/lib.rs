//! A syscall and scheduler tracer that says what each event means.
//!
//! Data flows one way: a `source` yields Records, the `model` annotates them, `findings` say
//! what is wrong, and a `view` shows it all.
//! The command line is the interface; this library offers nothing else.

mod arch;
mod cli;
mod code_names;
mod comparison;
mod daemon;
mod emulator;
mod escape;
mod findings;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod model;
mod protocol;
mod record;
mod recording;
mod redact;
mod runtimes;
mod source;
mod symbols;
mod syscall;
mod units;
mod view;

pub use cli::main;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
