//! The whole timeline, kept within a budget by making it coarser.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::row::Row;
use crate::model::Who;
use crate::record::{Nanos, Pid, Tid};

pub const MAX_THREADS: usize = 12_000;
pub const MAX_CELLS: usize = 500_000;
pub const MAX_TEXT_BYTES: usize = 16 << 20;
pub const LONGEST_TEXT: usize = 300;
/// What a text takes beyond its bytes.
const TEXT_OVERHEAD: usize = 40;
const FINEST: Nanos = 1000;

// At the coarsest, each row is one cell, and that must leave room to go on.
const _: () =
    assert!((MAX_THREADS * 3 + 1) * (LONGEST_TEXT + TEXT_OVERHEAD) < MAX_TEXT_BYTES / 4 * 3);

#[derive(Default)]
pub struct Sheet {
    /// By serial, which is in order of birth.
    pub threads: BTreeMap<u64, Strip>,
    pub losses: Row,
    pub texts: Texts,
    /// `None` while every span has a cell of its own.
    pub resolution: Option<Nanos>,
    cells: usize,
}

#[derive(Default)]
pub struct Strip {
    pub label: String,
    pub ids: (Pid, Tid),
    /// In the order of [`Of`].
    pub rows: [Row; 3],
}

#[derive(Clone, Copy)]
pub enum Of {
    States,
    Calls,
    Marks,
}

#[derive(Default)]
pub struct Texts {
    pub all: FxHashSet<Rc<str>>,
    bytes: usize,
}

impl Texts {
    fn share(&mut self, mut text: String) -> Rc<str> {
        clip(&mut text, LONGEST_TEXT);
        self.all.get(&*text).cloned().unwrap_or_else(|| {
            let text: Rc<str> = text.into();
            self.bytes += text.len() + TEXT_OVERHEAD;
            self.all.insert(text.clone());
            text
        })
    }

    pub fn drop_unused(&mut self) {
        self.all.retain(|text| Rc::strong_count(text) > 1);
        self.bytes = self.all.iter().map(|text| text.len() + TEXT_OVERHEAD).sum();
    }
}

pub fn clip(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes - '…'.len_utf8()));
        text.push('…');
    }
}

impl Sheet {
    /// Says whether there is room for it.
    pub fn name(&mut self, who: &Who) -> bool {
        let serial = who.thread.serial;
        let has_room = self.threads.len() < MAX_THREADS || self.threads.contains_key(&serial);
        if has_room {
            let strip = self.threads.entry(serial).or_default();
            (strip.label, strip.ids) = (who.to_string(), (who.thread.pid, who.tid));
        }
        has_room
    }

    /// To a thread's row, or with no thread to the losses.
    pub fn add(
        &mut self,
        to: Option<(&Who, Of)>,
        span: Range<Nanos>,
        kind: u8,
        text: impl FnOnce() -> String,
    ) {
        let row = to.map_or(Some(&mut self.losses), |(who, of)| {
            self.threads.get_mut(&who.thread.serial).map(|strip| &mut strip.rows[of as usize])
        });
        let Some(row) = row else { return };
        let is_new = row.push(span, kind, self.resolution, || self.texts.share(text()));
        self.cells += usize::from(is_new);
        if self.cells > MAX_CELLS || self.texts.bytes > MAX_TEXT_BYTES {
            self.make_room();
        }
    }

    fn make_room(&mut self) {
        self.texts.drop_unused();
        while self.cells > MAX_CELLS / 4 * 3 || self.texts.bytes > MAX_TEXT_BYTES / 4 * 3 {
            let resolution = self.resolution.map_or(FINEST, |finer| finer.saturating_mul(2));
            (self.resolution, self.cells) = (Some(resolution), 0);
            let rows = self.threads.values_mut().flat_map(|strip| &mut strip.rows);
            for row in rows.chain([&mut self.losses]) {
                row.coarsen(resolution);
                self.cells += row.0.len();
            }
            self.texts.drop_unused();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_spans_or_much_text_make_it_coarser_and_lose_no_count() {
        for (spans, width) in [(MAX_CELLS as u64 * 3 / 2, 0), (80_000, 1000)] {
            let mut sheet = Sheet::default();
            for at in 0..spans {
                sheet.add(None, at * 900..at * 900 + 500, 0, || match width {
                    0 => String::new(),
                    _ => format!("{at:é<width$}"),
                });
                assert!(sheet.losses.0.len() <= MAX_CELLS && sheet.texts.bytes <= MAX_TEXT_BYTES);
            }
            let counts = sheet
                .losses
                .0
                .iter()
                .map(|cell| cell.merged.as_ref().map_or(1, |merged| merged.count));
            assert_eq!((counts.sum::<u64>(), sheet.resolution), (spans, Some(2 * FINEST)));
        }
    }
}
