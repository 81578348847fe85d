//! How long an event may be held back for a meaning that has not arrived yet, in trace time.

use tracer_record::Nanos;

/// The hold for what may never come, such as the end of a blocking call.
pub const SHORT_HOLD: Nanos = 100_000_000;
/// The hold for what is sure to come soon, unless its thread is starved of CPU.
pub const LONG_HOLD: Nanos = 2_000_000_000;
