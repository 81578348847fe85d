//! Files.

pub mod descriptor_leak;
pub mod small_io;
pub mod spinning;
#[cfg(test)]
mod tests;
