//! Profile.

pub mod on_cpu;
pub mod page_faults;
#[cfg(test)]
mod tests;
