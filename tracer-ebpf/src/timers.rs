//! What the probes and the tracer share about each CPU's sample timer.
//!
//! A timer interrupts its CPU whatever runs there, and keeps an idle one from resting. So the tracer
//! lets it run only while traced threads use that CPU, which the probes tell it through these slots.

use zerocopy::FromBytes;

/// One CPU's. It fills a cache line, since each is written at every switch of a traced thread.
#[repr(C, align(64))]
#[derive(Clone, Copy, FromBytes)]
pub struct TimerSlot {
    /// A traced thread is on the CPU.
    pub is_occupied: u32,
    /// One has been there, or has been woken there, since the tracer last cleared this.
    pub was_used: u32,
    /// The timer runs, or the tracer has been asked to start it.
    pub is_on: u32,
    /// How often it has fired. A timer falls silent for good when its CPU goes offline.
    pub firings: u32,
}
