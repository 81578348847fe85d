//! Waits for the next stop, polling for a moment before it sleeps.
//!
//! Most of what a stop costs is waking two idle CPUs, ours and then the thread's. Polling saves
//! the first. It is of no use when stops are far apart or CPUs are scarce, so it backs off.

use std::time::{Duration, Instant};

use super::stop::{Waited, wait};

const POLL_FOR: Duration = Duration::from_micros(50);
const LONGEST_BACKOFF: u32 = 256;

#[derive(Default)]
pub struct Waiter {
    /// How many waits sleep at once after the next vain poll, and how many are still to.
    backoff: u32,
    sleeps_left: u32,
}

impl Waiter {
    pub fn next(&mut self) -> Waited {
        if self.sleeps_left > 0 {
            self.sleeps_left -= 1;
            return wait(true);
        }
        let began = Instant::now();
        while began.elapsed() < POLL_FOR {
            match wait(false) {
                // The thread that we have just resumed may be waiting for this very CPU.
                Waited::Nothing => std::thread::yield_now(),
                waited => {
                    self.backoff /= 2;
                    return waited;
                }
            }
        }
        self.sleeps_left = self.backoff;
        self.backoff = (self.backoff * 2 + 1).min(LONGEST_BACKOFF);
        wait(true)
    }
}
