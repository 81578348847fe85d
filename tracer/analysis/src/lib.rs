//! Explains a trace: the [`model`] makes annotated events and totals of Records, and [`findings`] say
//! what is wrong.
//!
//! It may not do I/O, read a clock, or know where Records come from. So a recording gives the same
//! answers on any machine, and a rule is tested with a short list of Records.

pub mod analyses;
pub mod comparison;
pub mod findings;
pub mod model;
