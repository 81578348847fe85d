//! How much CPU time the tracer spends on looking at a program from outside.
//!
//! Each such job, such as a census, rests for a multiple of what it has just cost. All multiples come from here.

use std::time::Duration;

use tracer_record::Nanos;
use tracer_syscall::CaptureSpec;

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Usual,
    /// A short trace must still get its answer, so this slows down over its first half minute.
    Light,
}

impl Pace {
    pub fn of(capture: &CaptureSpec) -> Self {
        if capture.is_light { Self::Light } else { Self::Usual }
    }

    /// In a trace of this `age`, each job may take one part in this many of a CPU.
    pub fn rest_factor(self, age: Nanos) -> u32 {
        const NANOS_PER_STEP: Nanos = 30_000_000;
        match self {
            Self::Usual => 50,
            Self::Light => (age / NANOS_PER_STEP).clamp(300, 1000) as u32,
        }
    }

    /// Even a job that costs next to nothing rests this long.
    pub fn shortest_rest(self, age: Nanos) -> Duration {
        match self {
            Self::Usual => Duration::from_millis(10),
            Self::Light => Duration::from_nanos((age / 30).clamp(100_000_000, 1_000_000_000)),
        }
    }

    /// The pause after a sample from `/proc` that has cost this much. A short trace needs many of those.
    pub fn pause_after_sample(self, cost: Nanos, age: Nanos) -> Nanos {
        let slowdown = if self == Self::Light { (age / 3_000_000_000).min(9) } else { 0 };
        (cost * 100 * (1 + slowdown)).max(slowdown * 100_000_000)
    }

    /// No census is taken this early, so that a brief program pays for none.
    pub fn head_start(self) -> Nanos {
        match self {
            Self::Usual => 0,
            Self::Light => 250_000_000,
        }
    }
}
