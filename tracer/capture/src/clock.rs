//! Trace time: `CLOCK_MONOTONIC`, from the moment that the trace began.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use tracer_record::Nanos;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    zero: u64,
    /// How far a time namespace has put our clock ahead of the kernel's own.
    namespace_offset: i64,
    /// The wall clock at time zero, since the Unix epoch.
    pub started: Nanos,
}

/// What work has cost is measured by this, since the wall clock also runs while a busy machine keeps us waiting.
pub fn thread_cpu_time() -> std::time::Duration {
    std::time::Duration::from_nanos(read(ClockId::CLOCK_THREAD_CPUTIME_ID))
}

impl Clock {
    pub fn start() -> Self {
        Self {
            zero: read(ClockId::CLOCK_MONOTONIC),
            namespace_offset: namespace_offset(),
            started: read(ClockId::CLOCK_REALTIME),
        }
    }

    /// Another process's clock, from its [`Self::zero`]. `None` if that is yet to come.
    pub fn started_at(zero: u64) -> Option<Self> {
        let now = Self::start();
        let age = now.zero.checked_sub(zero)?;
        Some(Self { zero, started: now.started.saturating_sub(age), ..now })
    }

    pub fn zero(&self) -> u64 {
        self.zero
    }

    pub fn now(&self) -> Nanos {
        read(ClockId::CLOCK_MONOTONIC).saturating_sub(self.zero)
    }

    /// Converts a time from a probe or from perf, which know nothing of time namespaces.
    pub fn since_start(&self, kernel_time: u64) -> Nanos {
        kernel_time.saturating_add_signed(self.namespace_offset).saturating_sub(self.zero)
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

/// The file has a line such as `monotonic -5 300`, in seconds and nanoseconds.
fn namespace_offset() -> i64 {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().unwrap_or(0));
    let (seconds, nanos) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    seconds.saturating_mul(1_000_000_000).saturating_add(nanos)
}

fn read(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}
