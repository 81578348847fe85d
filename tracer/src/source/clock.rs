//! Trace time: `CLOCK_MONOTONIC`, from the moment that the trace began.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use crate::record::Nanos;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    zero: u64,
    /// The wall clock at time zero, since the Unix epoch.
    pub started: Nanos,
}

impl Clock {
    pub fn start() -> Self {
        Self { zero: read(ClockId::CLOCK_MONOTONIC), started: read(ClockId::CLOCK_REALTIME) }
    }

    /// Another process's clock, from its [`Self::zero`]. `None` if that is yet to come.
    pub fn started_at(zero: u64) -> Option<Self> {
        let now = Self::start();
        Some(Self { zero, started: now.started.saturating_sub(now.zero.checked_sub(zero)?) })
    }

    pub fn zero(&self) -> u64 {
        self.zero
    }

    pub fn now(&self) -> Nanos {
        self.since_start(read(ClockId::CLOCK_MONOTONIC))
    }

    pub fn since_start(&self, monotonic: u64) -> Nanos {
        monotonic.saturating_sub(self.zero)
    }

    /// Seconds east of UTC, here and at time zero.
    pub fn utc_offset(&self) -> i32 {
        let seconds = (self.started / 1_000_000_000) as libc::time_t;
        // SAFETY: zeros are a valid `tm`, and both pointers are to live locals.
        unsafe {
            let mut local: libc::tm = std::mem::zeroed();
            libc::localtime_r(&seconds, &mut local);
            local.tm_gmtoff as i32
        }
    }
}

fn read(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}
