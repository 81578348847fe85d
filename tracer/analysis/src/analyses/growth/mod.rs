//! Growth.

pub mod memory_growth;
#[cfg(test)]
mod tests;
