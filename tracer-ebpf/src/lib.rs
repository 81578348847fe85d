//! What the probes and the tracer share. The probes themselves are the `probes` binary.
//!
//! None of this is a stable interface: the tracer embeds the probes that were built with it.
#![no_std]
#![doc(hidden)]

pub mod budget;
pub mod call_fold;
pub mod capture;
pub mod config;
pub mod fold;
pub mod plan;
pub mod timers;
pub mod tokio;
pub mod wire;
