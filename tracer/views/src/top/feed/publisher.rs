//! Decides when a frame is worth its cost, and hands it over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::time::ClockId;

use super::Feed;
use super::history::Journal;
use crate::top::Link;
use crate::top::link::RecentEvents;

/// Frames may take one part in this many of the model's time, which matters with thousands of
/// threads. While nothing happens they may take far less.
const PAUSE_PER_FRAME_COST: u32 = 16;
const IDLE_PAUSE_PER_FRAME_COST: u32 = 300;
const MAX_PAUSE: Duration = Duration::from_secs(5);

pub struct Publisher {
    pub feed: Feed,
    link: Arc<Link>,
    interval: Duration,
    /// When the last frame was done, what it took, and how many events had come before it.
    last: Option<(Instant, Duration, u64)>,
    /// The events that go with a frozen frame.
    frozen: Option<Journal>,
    focus: Option<u64>,
}

impl Publisher {
    pub fn new(feed: Feed, link: Arc<Link>, interval: Duration) -> Self {
        Self { feed, link, interval, last: None, frozen: None, focus: None }
    }

    /// Makes the next update show the present.
    pub fn hurry(&mut self) {
        self.last = None;
    }

    /// Gives later frames something to measure their rates against.
    pub fn take_reading(&mut self) {
        self.feed.frame();
    }

    /// While `freeze` holds the display keeps its frame, and the trace goes on behind it. Says
    /// whether a frame was due.
    pub fn update(&mut self, freeze: bool, focus: Option<u64>) -> bool {
        let has_flipped = freeze != self.frozen.is_some();
        let mut are_events_stale = std::mem::replace(&mut self.focus, focus) != focus;
        let is_due = has_flipped || self.is_due();
        if is_due {
            let began = cpu_time();
            let frame = self.feed.frame();
            let history = &self.feed.model.view;
            self.last = Some((Instant::now(), cpu_time().saturating_sub(began), history.events));
            if has_flipped || !freeze {
                self.frozen = freeze.then(|| history.journal());
                // The old frame is freed after the lock is released.
                let _unseen = self.link.updates().frame.replace(frame);
                are_events_stale = true;
            }
        }
        if let Some(serial) = focus.filter(|_| are_events_stale) {
            let lines = self.feed.model.view.describe(serial, self.frozen.as_ref());
            self.link.updates().events = Some(RecentEvents { serial, lines });
        }
        is_due
    }

    fn is_due(&self) -> bool {
        self.last.is_none_or(|(done, cost, events)| {
            let is_idle = events == self.feed.model.view.events;
            let rest =
                cost * if is_idle { IDLE_PAUSE_PER_FRAME_COST } else { PAUSE_PER_FRAME_COST };
            !self.feed.is_final && done.elapsed() >= self.interval.max(rest.min(MAX_PAUSE))
        })
    }
}

/// This thread's CPU time. Unlike the time on the wall, it does not grow with the load that is being
/// watched.
fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}
