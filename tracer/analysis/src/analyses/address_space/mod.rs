//! Faults that the map of memory shows: a stack that has overflowed, and arenas that have multiplied.

pub mod arena_growth;
pub mod stack_overflow;
#[cfg(test)]
mod tests;
