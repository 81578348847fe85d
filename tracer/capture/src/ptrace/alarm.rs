//! The tracer's own signals: a timer that ends the wait for a stop, and Ctrl-Z.
//!
//! If Ctrl-Z stopped the tracer at once, it could not pass the same signal on to the program. So
//! the tracer stops only after the program has, and not at all if the program does not.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, raise, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use tracer_record::Nanos;

use crate::launch::Inherited;

/// The alarm's period, which is short enough to empty perf's rings in time.
const PERIOD: Duration = Duration::from_millis(10);
/// The alarm's signal. Nothing else of ours uses it, and by default it does nothing.
const ALARM_SIGNAL: Signal = Signal::SIGURG;
/// A stop this long after Ctrl-Z has some other cause.
const SUSPEND_WITHIN: Nanos = 2_000_000_000;

static RUNG: AtomicBool = AtomicBool::new(false);
static SUSPEND_ASKED: AtomicBool = AtomicBool::new(false);

extern "C" fn note(signo: i32) {
    let flag = if signo == libc::SIGTSTP { &SUSPEND_ASKED } else { &RUNG };
    flag.store(true, Ordering::Relaxed);
}

fn handle(signal: Signal, handler: SigHandler, flags: SaFlags) -> nix::Result<()> {
    // SAFETY: our only handler does nothing but store to an atomic.
    unsafe { sigaction(signal, &SigAction::new(handler, flags, SigSet::empty())) }.map(drop)
}

/// Whether the alarm has rung since this was last asked.
pub fn has_rung() -> bool {
    RUNG.swap(false, Ordering::Relaxed)
}

pub struct Alarm {
    timer: Timer,
    /// The launched command has come to a job-control stop.
    pub command_stopped: bool,
    suspend_by: Nanos,
    is_suspending: bool,
}

impl Alarm {
    /// Starts an alarm that rings on the calling thread.
    pub fn start(shares_terminal: bool) -> Result<Self> {
        handle(ALARM_SIGNAL, SigHandler::Handler(note), SaFlags::empty())?;
        SigSet::from(ALARM_SIGNAL).thread_unblock()?;
        if shares_terminal && !Inherited::get().ignores(libc::SIGTSTP) {
            handle(Signal::SIGTSTP, SigHandler::Handler(note), SaFlags::SA_RESTART)?;
        }
        let thread_id = nix::unistd::gettid().as_raw();
        let event = SigEvent::new(SigevNotify::SigevThreadId {
            signal: ALARM_SIGNAL,
            thread_id,
            si_value: 0,
        });
        let mut timer =
            Timer::new(ClockId::CLOCK_MONOTONIC, event).context("cannot make a timer")?;
        timer.set(Expiration::Interval(PERIOD.into()), TimerSetTimeFlags::empty())?;
        Ok(Self { timer, command_stopped: false, suspend_by: 0, is_suspending: false })
    }

    pub fn ring_within(&mut self, delay: Duration) {
        if delay < PERIOD {
            let expiration = Expiration::IntervalDelayed(delay.into(), PERIOD.into());
            // It fails only for a time that is out of range.
            let _ = self.timer.set(expiration, TimerSetTimeFlags::empty());
        }
    }

    /// Stops the tracer once the program has stopped for Ctrl-Z. Call this at each ring. The one ring
    /// of delay lets the job's other processes take their signals.
    pub fn follow_job_control(&mut self, now: Nanos) {
        if self.is_suspending {
            self.suspend_by = 0;
            // Only the default action stops us. `raise` returns once the job is continued.
            let _ = handle(Signal::SIGTSTP, SigHandler::SigDfl, SaFlags::empty());
            let _ = raise(Signal::SIGTSTP);
            let _ = handle(Signal::SIGTSTP, SigHandler::Handler(note), SaFlags::SA_RESTART);
        }
        if SUSPEND_ASKED.swap(false, Ordering::Relaxed) {
            self.suspend_by = now + SUSPEND_WITHIN;
        }
        self.is_suspending = std::mem::take(&mut self.command_stopped) && now < self.suspend_by;
    }
}
