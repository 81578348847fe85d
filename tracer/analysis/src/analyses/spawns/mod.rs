//! Spawns.

#[cfg(test)]
mod tests;
pub mod thread_churn;
pub mod thread_leak;
pub mod unnamed_threads;
