//! How the table of async tasks is arranged.

use tracer_analysis::analyses::tasks::TaskFigures;
use tracer_record::Nanos;

use super::Scroll;
use crate::top::keys::Key;

#[derive(Default)]
pub struct Tasks {
    pub order: TaskOrder,
    pub is_reversed: bool,
    /// Whether there is one row for each future, which then counts its ended tasks too.
    pub is_grouped: bool,
    pub scroll: Scroll,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TaskOrder {
    #[default]
    Cpu,
    Blocked,
    Calls,
    Polls,
    Queued,
    Age,
}

impl TaskOrder {
    const ALL: [Self; 6] =
        [Self::Cpu, Self::Blocked, Self::Calls, Self::Polls, Self::Queued, Self::Age];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn figure(self, figures: &TaskFigures, age: Option<Nanos>) -> Option<u64> {
        match self {
            Self::Cpu => figures.cpu_ns,
            Self::Blocked => figures.blocked_ns,
            Self::Calls => figures.calls,
            Self::Polls => figures.polls,
            Self::Queued => figures.scheduled_ns,
            Self::Age => age,
        }
    }
}

impl Tasks {
    pub fn press(&mut self, key: Key) {
        let order_at = |step| TaskOrder::ALL[(self.order as usize + step) % TaskOrder::ALL.len()];
        match key {
            Key::Char('s') => self.order = order_at(1),
            Key::Char('S') => self.order = order_at(TaskOrder::ALL.len() - 1),
            Key::Char('r') => self.is_reversed = !self.is_reversed,
            Key::Char('g') => {
                self.is_grouped = !self.is_grouped;
                self.scroll = Scroll::default();
            }
            _ => self.scroll.press(key),
        }
    }
}
