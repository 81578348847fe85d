//! Requests: those that a process answers, by endpoint, and those that it makes, by peer.
//!
//! A [turn](turns) runs from the arrival of a request's first bytes to the first write of its answer, and needs
//! no parsing. What a request's time went on is the [path](steps) of whoever writes that answer.

mod connection;
pub mod connection_leak;
pub mod delayed_ack;
pub mod outage;
mod output;
mod relay;
pub mod slow_peer;
mod steps;
#[cfg(test)]
mod tests;
mod totals;
mod turns;

pub use connection::{Connections, Heard};
pub use output::*;
pub(super) use relay::RequestId;
pub use totals::Totals;
