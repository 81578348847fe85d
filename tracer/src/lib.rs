//! Reads the recordings of `tracer`, a syscall and scheduler tracer that says what each event means.
//!
//! `tracer record -o app.trec ./app` saves a trace. A [`Recording`] gives a Rust program what the command
//! line would show of it: each [`Event`] with its thread and its role, or the [`Report`] with its
//! [`Finding`]s. Reading needs no privileges, and neither the traced program nor the machine that it ran on.
//!
//! Each value is read from the JSON that the command line writes, so the two always agree. The types have
//! the fields that most programs want, and [`Event::json`] and [`Report::json`] have the rest.
//!
//! # What is wrong?
//!
//! ```
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/v2-launch.trec");
//! let report = tracer::Recording::open(path)?.report()?;
//! for finding in report.findings.iter().filter(|it| it.severity == tracer::Severity::Fault) {
//!     println!("{}: {}", finding.kind, finding.message);
//! }
//! assert_eq!(report.findings[0].kind, "stack-overflow");
//! # Ok::<(), tracer::Error>(())
//! ```
//!
//! # How long did threads wait to join others?
//!
//! ```
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/v2-launch.trec");
//! use tracer::{EventKind, Recording};
//!
//! let mut waited_ns = 0;
//! for event in Recording::open(path)?.events() {
//!     let event = event?;
//!     if let EventKind::Syscall { duration_ns: Some(duration_ns), .. } = event.kind
//!         && event.role.as_deref() == Some("join")
//!     {
//!         waited_ns += duration_ns;
//!     }
//! }
//! assert!(waited_ns > 0);
//! # Ok::<(), tracer::Error>(())
//! ```
//!
//! What is documented here is kept from release to release, and may gain fields and variants. The crates
//! beneath it, such as `tracer-analysis`, change freely. Warnings go to the [`log`] crate.

mod cli;
mod daemon;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod library;
#[cfg(test)]
mod manual;

#[doc(hidden)]
pub use cli::main;
pub use library::{Error, Event, EventKind, Events, Finding, Frame, Recording, Report, Severity};
