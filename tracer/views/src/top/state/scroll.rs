//! A place in a list. Only drawing knows the list's length and room, so it also sets the limits.

use std::ops::Range;

use crate::top::keys::Key;

#[derive(Clone, Copy, Debug, Default)]
pub struct Scroll {
    /// The selected row, or in a page of text the first that shows.
    pub index: usize,
    /// The largest value that `index` could have at the latest drawing.
    last: usize,
    page: usize,
    /// End was pressed, so the position stays at the end as the list grows.
    is_at_end: bool,
}

impl Scroll {
    pub fn press(&mut self, key: Key) {
        self.index = match key {
            Key::Up | Key::Char('k') => self.index.saturating_sub(1),
            Key::Down | Key::Char('j') => self.index + 1,
            Key::PageUp => self.index.saturating_sub(self.page),
            Key::PageDown => self.index + self.page,
            Key::Home => 0,
            Key::End => self.last,
            _ => return,
        }
        .min(self.last);
        self.is_at_end = key == Key::End;
    }

    pub fn limit(&mut self, last: usize) {
        self.last = last;
        self.index = if self.is_at_end { last } else { self.index.min(last) };
    }

    /// The rows to show of a list with a selection, which is kept near the middle.
    pub fn list(&mut self, len: usize, room: usize) -> Range<usize> {
        self.limit(len.saturating_sub(1));
        self.page = room;
        let first = self.index.saturating_sub(room / 2).min(len.saturating_sub(room));
        first..len.min(first + room)
    }

    /// The lines to show of a text.
    pub fn page(&mut self, len: usize, room: usize) -> Range<usize> {
        self.limit(len.saturating_sub(room));
        self.page = room;
        self.index..len.min(self.index + room)
    }
}
