//! One line on a terminal that says how a long job is going. A short job shows none.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(200);
const ERASE: &str = "\r\x1b[K";

pub struct Progress {
    next: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    pub fn new() -> Self {
        let is_wanted = std::io::stderr().is_terminal() && log::log_enabled!(log::Level::Info);
        Self { next: is_wanted.then(|| Instant::now() + INTERVAL), is_shown: false }
    }

    pub fn update(&mut self, text: impl FnOnce() -> String) {
        if self.next.is_some_and(|next| next <= Instant::now()) {
            // The cursor goes back, so that whatever the program prints simply covers this.
            let _ = write!(std::io::stderr(), "{ERASE}tracer: {}\r", text());
            self.next = Some(Instant::now() + INTERVAL);
            self.is_shown = true;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(std::io::stderr(), "{ERASE}");
        }
    }
}
