//! How near a process has come to the limits on its threads.

#[cfg(test)]
mod tests;
pub mod thread_limit;
