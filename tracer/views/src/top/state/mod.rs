//! What the user has chosen to look at, and how keys change it.

mod scroll;
mod tasks;
mod threads;
mod timeline;

use std::sync::Arc;

pub use scroll::Scroll;
pub use tasks::Tasks;
pub use threads::{Arrangement, Grouping, Order, Row, Threads};
pub use timeline::{Viewport, Window};

use super::feed::Frame;
use super::keys::Key;
use super::link::RecentEvents;
use super::{Link, Origin, SECOND, Stage};

/// A recording plays at 1/1024 to 64 times its own speed. These are the powers of two.
const SPEEDS: (i32, i32) = (-10, 6);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Threads,
    Timeline,
    Locks,
    Memory,
    Findings,
    Output,
    Profile,
    Tasks,
    Requests,
}

impl Tab {
    pub const ALL: [Self; 9] = [
        Self::Threads,
        Self::Timeline,
        Self::Locks,
        Self::Memory,
        Self::Findings,
        Self::Output,
        Self::Profile,
        Self::Tasks,
        Self::Requests,
    ];
}

/// What covers the tab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlay {
    Help,
    /// The thread with this serial.
    Detail(u64),
}

pub struct App {
    pub(super) link: Arc<Link>,
    pub(super) origin: Origin,
    pub(super) has_color: bool,
    pub(super) frame: Frame,
    pub(super) events: Option<RecentEvents>,
    pub(super) stage: Stage,
    pub(super) notice: Option<String>,

    pub(super) tab: Tab,
    pub(super) overlay: Option<Overlay>,
    pub(super) threads: Threads,
    pub(super) tasks: Tasks,
    pub(super) viewport: Viewport,
    /// The position in whatever is shown that is not a list of threads.
    pub(super) scroll: Scroll,
}

impl App {
    pub fn new(link: Arc<Link>, origin: Origin, arrangement: Arrangement, has_color: bool) -> Self {
        Self {
            link,
            origin,
            has_color,
            frame: Frame::default(),
            events: None,
            stage: Stage::default(),
            notice: None,
            tab: Tab::Threads,
            overlay: None,
            threads: Threads::new(arrangement),
            tasks: Tasks::default(),
            viewport: Viewport::default(),
            scroll: Scroll::default(),
        }
    }

    /// Takes what the model's thread has left since the last call, and says whether to draw again.
    pub(super) fn catch_up(&mut self) -> bool {
        let updates = std::mem::take(&mut *self.link.updates());
        let mut has_changed = updates.has_output && self.tab == Tab::Output;
        if let Some(frame) = updates.frame {
            self.frame = frame;
            self.threads.arrange(&self.frame);
            has_changed = true;
        }
        if let Some(stage) = updates.stage {
            has_changed |= stage != self.stage;
            self.stage = stage;
        }
        if updates.events.is_some() {
            self.events = updates.events;
            has_changed = true;
        }
        if updates.notice.is_some() {
            self.notice = updates.notice;
            has_changed = true;
        }
        has_changed
    }

    pub(super) fn press(&mut self, key: Key) {
        self.notice = None;
        if self.threads.is_typing && key != Key::Control('c') {
            return self.threads.type_filter(key, &self.frame);
        }
        let tab_at = |step| Tab::ALL[(self.tab as usize + step) % Tab::ALL.len()];
        match key {
            Key::Char('q') | Key::Control('c') => self.link.controls().quit = true,
            Key::Char('?') if self.overlay != Some(Overlay::Help) => {
                self.show(self.tab, Some(Overlay::Help))
            }
            Key::Escape | Key::Enter | Key::Char('?') if self.overlay.is_some() => {
                self.show(self.tab, None)
            }
            Key::Char(digit @ '1'..='9') => {
                self.show(Tab::ALL[digit as usize - '1' as usize], None)
            }
            Key::Tab => self.show(tab_at(1), None),
            Key::BackTab => self.show(tab_at(Tab::ALL.len() - 1), None),
            Key::Char(' ') => {
                let is_paused = self.link.controls().paused;
                self.pause(!is_paused);
            }
            Key::Char('w') if self.origin == Origin::Recording => {
                self.notice = Some("this is a recording already".into())
            }
            Key::Char('w') => self.link.controls().save = true,
            Key::Char(key @ ('[' | ']' | '{' | '}' | '0' | '<' | '>')) => {
                self.seek_or_change_speed(key)
            }
            _ if self.overlay.is_none() && matches!(self.tab, Tab::Threads | Tab::Timeline) => {
                self.press_on_threads(key)
            }
            _ if self.overlay.is_none() && self.tab == Tab::Tasks => self.tasks.press(key),
            _ => self.scroll.press(key),
        }
    }

    fn show(&mut self, tab: Tab, overlay: Option<Overlay>) {
        self.tab = tab;
        self.overlay = overlay;
        self.scroll = Scroll::default();
        if tab == Tab::Output && overlay.is_none() {
            self.scroll.press(Key::End);
        }
        self.link.controls().focus = match overlay {
            Some(Overlay::Detail(serial)) => Some(serial),
            _ => None,
        };
    }

    fn pause(&mut self, paused: bool) {
        self.link.controls().paused = paused;
        if !paused {
            self.viewport.cursor = None;
        }
    }

    fn seek_or_change_speed(&mut self, key: char) {
        if self.origin != Origin::Recording {
            self.notice = Some("only a recording can seek or change speed; w saves one".into());
            return;
        }
        let mut controls = self.link.controls();
        // A step is what would play in a second, so that slow motion also seeks finely.
        let step = (SECOND as f64 * 2f64.powi(controls.speed)) as i64;
        let seek = match key {
            '<' | '>' => {
                let speed = controls.speed + if key == '<' { -1 } else { 1 };
                controls.speed = speed.clamp(SPEEDS.0, SPEEDS.1);
                return;
            }
            '[' => -step,
            ']' => step,
            '{' => -10 * step,
            '}' => 10 * step,
            // `0` goes back to the start.
            _ => i64::MIN,
        };
        controls.seek = controls.seek.saturating_add(seek);
        self.viewport.cursor = None;
    }

    fn press_on_threads(&mut self, key: Key) {
        match key {
            Key::Enter => {
                if let Some(serial) = self.threads.open(&self.frame) {
                    self.show(self.tab, Some(Overlay::Detail(serial)));
                }
            }
            Key::Escape if self.viewport.cursor.is_some() => self.pause(false),
            Key::Char('c') => {
                self.viewport.lists_cpus = !self.viewport.lists_cpus;
                self.show(Tab::Timeline, None);
            }
            _ if self.viewport.press(key, &self.frame, self.threads.selected()) => {
                // Older history is kept only as averages. Pause, so that what is under the cursor stays exact.
                if self.viewport.cursor.is_some() && !self.frame.is_final {
                    self.pause(true);
                }
            }
            _ if self.tab == Tab::Timeline && self.viewport.lists_cpus => self.scroll.press(key),
            _ => self.threads.press(key, &self.frame),
        }
    }
}
