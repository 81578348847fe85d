//! Which stretch of time the timeline shows.

use std::ops::Range;

use tracer_record::Nanos;

use super::Row;
use crate::top::feed::Frame;
use crate::top::keys::Key;

/// Zoom levels go 1, 2, 5, 10 from 100 ns a column to 50 s.
const LEVELS: u32 = 27;
/// The level of 100 ms a column. Left alone, a growing trace is fitted up to here and then scrolls.
const SCROLLING_LEVEL: u32 = 18;

fn step(level: u32) -> Nanos {
    [100, 200, 500][level as usize % 3] * 10u64.pow(level / 3)
}

#[derive(Default)]
pub struct Viewport {
    zoom: Option<u32>,
    /// The time under the cursor. With none, the timeline follows the present.
    pub cursor: Option<Nanos>,
    /// The timeline's tab lists CPUs rather than threads.
    pub lists_cpus: bool,
    /// The zoom at the latest drawing.
    drawn: u32,
}

/// Columns that each cover `step` nanoseconds. If their edges moved with the present, the past would
/// be drawn differently in each frame, so they begin at multiples of `step`.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub start: Nanos,
    pub step: Nanos,
    pub columns: usize,
    pub cursor: Option<Nanos>,
}

impl Window {
    pub fn span(&self, column: usize) -> Range<Nanos> {
        let start = self.start.saturating_add(self.step * column as u64);
        start..start.saturating_add(self.step)
    }

    pub fn column_of(&self, ts: Nanos) -> Option<usize> {
        let column = (ts.checked_sub(self.start)? / self.step) as usize;
        (column < self.columns).then_some(column)
    }
}

impl Viewport {
    pub fn window(&mut self, frame: &Frame, columns: usize) -> Window {
        let (start, edge, width) = (frame.timeline.start, frame.timeline.edge, columns as u64);
        let widest = if frame.is_final { LEVELS - 1 } else { SCROLLING_LEVEL };
        let fits = |&level: &u32| edge / step(level) - start / step(level) < width;
        self.drawn = self.zoom.or_else(|| (0..widest).find(fits)).unwrap_or(widest);
        let step = step(self.drawn);
        let following = (edge / step + 1).saturating_sub(width);
        let centred =
            self.cursor.map_or(following, |cursor| (cursor / step).saturating_sub(width / 2));
        let first = centred.min(following).max(start / step);
        Window { start: first * step, step, columns, cursor: self.cursor }
    }

    /// Says whether the key was one of the timeline's.
    pub fn press(&mut self, key: Key, frame: &Frame, selected: Option<&Row>) -> bool {
        let timeline = &frame.timeline;
        let (here, stride) = (self.cursor.unwrap_or(timeline.edge), step(self.drawn));
        let lanes =
            || selected.iter().flat_map(|row| &row.members).map(|&at| &timeline.threads[at]);
        let pauses = || {
            frame.pauses().map(|(span, _)| (span.start.midpoint(span.end), span.end - span.start))
        };
        let target = match key {
            Key::Char('+' | '=') => {
                self.zoom_to(self.drawn.saturating_sub(1));
                None
            }
            Key::Char('-') => {
                self.zoom_to(self.drawn + 1);
                None
            }
            Key::Char('f') => {
                self.zoom = None;
                self.cursor = None;
                None
            }
            Key::Left | Key::Char('h') => Some(here.saturating_sub(stride)),
            Key::Right | Key::Char('l') => Some(here.saturating_add(stride)),
            Key::Char('H') => Some(here.saturating_sub(20 * stride)),
            Key::Char('L') => Some(here.saturating_add(20 * stride)),
            Key::Char(',') => lanes().filter_map(|lane| lane.change_before(here)).max(),
            Key::Char('.') => lanes().filter_map(|lane| lane.change_after(here)).min(),
            Key::Char('p') => {
                let earlier = pauses().filter(|&(middle, _)| middle < here).max();
                // From the first pause, wrap round to the last.
                let Some((middle, length)) = earlier.or_else(|| pauses().max()) else {
                    return true;
                };
                let fits_in_20_columns = |&level: &u32| step(level) * 20 >= length;
                self.zoom_to((0..LEVELS).find(fits_in_20_columns).unwrap_or(LEVELS));
                Some(middle)
            }
            _ => return false,
        };
        if let Some(ts) = target {
            self.cursor = Some(ts.clamp(timeline.start, timeline.edge));
        }
        true
    }

    fn zoom_to(&mut self, level: u32) {
        self.drawn = level.min(LEVELS - 1);
        self.zoom = Some(self.drawn);
    }
}
