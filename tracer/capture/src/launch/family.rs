//! A launched command and its descendants, which any thread may end.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use tracer_procfs as procfs;

use crate::process::PidFd;

/// The time from SIGTERM to SIGKILL.
const KILL_AFTER: Duration = Duration::from_millis(500);

pub struct Family {
    pub root: PidFd,
    /// Whether the command has a seccomp filter, and so the ptrace backend ends it with the trace.
    pub is_ended_by_backend: bool,
    /// Set by `terminate`, to whether the command was still running then.
    terminated: OnceLock<bool>,
}

impl Family {
    pub(super) fn new(root: PidFd, is_ended_by_backend: bool) -> Self {
        Self { root, is_ended_by_backend, terminated: OnceLock::new() }
    }

    /// Ends the command and its descendants, and says whether it took that to end it. A second
    /// caller waits for the first and gets the same answer, so nothing is signalled twice.
    pub fn terminate(&self) -> bool {
        *self.terminated.get_or_init(|| {
            let is_running = !self.root.has_exited();
            if is_running {
                self.signal_until_gone();
            }
            is_running
        })
    }

    fn signal_until_gone(&self) {
        let descendants: Vec<_> = procfs::descendants(self.root.pid)
            .into_iter()
            .filter_map(|pid| PidFd::open(pid).ok())
            .collect();
        let all = || std::iter::once(&self.root).chain(&descendants);
        for process in all() {
            process.signal(libc::SIGTERM);
        }
        let deadline = Instant::now() + KILL_AFTER;
        for process in all() {
            if !process.wait_for_exit(deadline.saturating_duration_since(Instant::now())) {
                process.signal(libc::SIGKILL);
            }
        }
        // A process that is stuck in the kernel must not keep us.
        let deadline = Instant::now() + 10 * KILL_AFTER;
        for process in all() {
            process.wait_for_exit(deadline.saturating_duration_since(Instant::now()));
        }
    }
}
