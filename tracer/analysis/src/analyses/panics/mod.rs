//! Panics.

pub mod panic;
#[cfg(test)]
mod tests;
