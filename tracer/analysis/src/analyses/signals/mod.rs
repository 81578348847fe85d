//! Signals that end a process, and those that it sends itself on a timer.

pub mod crash;
pub mod periodic_signals;
#[cfg(test)]
mod tests;
