//! Notices an output that nobody reads, such as a full pipe. A write to it blocks for ever, so only
//! another thread can end the tracer then.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// A write that takes this long has stalled.
const STALL: Duration = Duration::from_secs(1);
const LOOKS: u32 = 10;

/// How many writes have begun, and how many of them have returned.
static BEGUN: AtomicU64 = AtomicU64::new(0);
static RETURNED: AtomicU64 = AtomicU64::new(0);

/// Every write to an output, and every message, goes through this.
pub fn watch_write<T>(write: impl FnOnce() -> T) -> T {
    BEGUN.fetch_add(1, Ordering::Relaxed);
    let outcome = write();
    RETURNED.fetch_add(1, Ordering::Relaxed);
    outcome
}

/// Returns once a write has been under way for [`STALL`], and none has returned meanwhile.
pub(super) async fn output_stalls() {
    let mut returned_before = 0;
    let mut looks = 0;
    while looks < LOOKS {
        tokio::time::sleep(STALL / LOOKS).await;
        let returned = RETURNED.load(Ordering::Relaxed);
        let is_stuck = returned == returned_before && BEGUN.load(Ordering::Relaxed) > returned;
        looks = if is_stuck { looks + 1 } else { 0 };
        returned_before = returned;
    }
}

/// Writes a short message to standard error, unless that is the very output that has stalled.
/// It takes no lock and allocates nothing, so a signal handler may call it.
pub fn say_without_blocking(message: &[u8]) {
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    // SAFETY: both pointers are to live values of the lengths given.
    unsafe {
        if libc::poll(&raw mut stderr, 1, 0) == 1 && stderr.revents == libc::POLLOUT {
            libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        }
    }
}
