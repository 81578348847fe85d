//! One row of the timeline, in which neighbours merge once they fit within the resolution.

use std::ops::Range;
use std::rc::Rc;

use tracer_record::Nanos;

use super::detail::Detail;

/// How many kinds of cell a row may have. `web/data.js` names them.
pub const KINDS: usize = 5;

#[derive(Default)]
pub struct Row(pub Vec<Cell>);

/// One span, or several, of which `kind` and `detail` are then the longest one's.
pub struct Cell {
    pub span: Range<Nanos>,
    pub kind: u8,
    pub detail: Rc<Detail>,
    pub merged: Option<Box<Merged>>,
}

#[derive(Clone, Copy)]
pub struct Merged {
    count: u64,
    pub time_by_kind: [Nanos; KINDS],
    /// The length and the kind of the longest span. Marks have no length, so among them the highest
    /// kind counts as longest, and is the one to show.
    longest: (Nanos, u8),
}

impl Merged {
    fn of(span: &Range<Nanos>, kind: u8) -> Self {
        let time = span.end - span.start;
        let mut time_by_kind = [0; KINDS];
        time_by_kind[usize::from(kind)] = time;
        Self { count: 1, time_by_kind, longest: (time, kind) }
    }
}

impl Cell {
    pub fn count(&self) -> u64 {
        self.merged.as_ref().map_or(1, |merged| merged.count)
    }

    fn sums(&self) -> Merged {
        self.merged.as_deref().copied().unwrap_or_else(|| Merged::of(&self.span, self.kind))
    }

    fn can_reach(&self, end: Nanos, resolution: Option<Nanos>) -> bool {
        resolution.is_some_and(|resolution| end - self.span.start <= resolution)
    }

    fn absorb(&mut self, end: Nanos, other: Merged, detail: impl FnOnce() -> Rc<Detail>) {
        let own = self.sums();
        let merged = self.merged.get_or_insert_with(|| Box::new(own));
        merged.count += other.count;
        for (sum, time) in merged.time_by_kind.iter_mut().zip(other.time_by_kind) {
            *sum += time;
        }
        if other.longest > merged.longest {
            let (_, kind) = other.longest;
            merged.longest = other.longest;
            self.kind = kind;
            self.detail = detail();
        }
        self.span.end = end;
    }
}

impl Row {
    /// Adds a span, and says whether that took a new cell. Formatting is costly and a merged cell keeps
    /// only one, so `detail` is called only if its result will be kept.
    pub fn push(
        &mut self,
        span: Range<Nanos>,
        kind: u8,
        resolution: Option<Nanos>,
        detail: impl FnOnce() -> Rc<Detail>,
    ) -> bool {
        let start = span.start.max(self.0.last().map_or(0, |last| last.span.end));
        let span = start..span.end.max(start);
        if let Some(last) = self.0.last_mut().filter(|last| last.can_reach(span.end, resolution)) {
            last.absorb(span.end, Merged::of(&span, kind), detail);
            return false;
        }
        self.0.push(Cell { span, kind, detail: detail(), merged: None });
        true
    }

    pub fn spans(&self) -> u64 {
        self.0.iter().map(Cell::count).sum()
    }

    pub fn coarsen(&mut self, resolution: Nanos) {
        self.0.dedup_by(|next, kept| {
            let fits = kept.can_reach(next.span.end, Some(resolution));
            if fits {
                kept.absorb(next.span.end, next.sums(), || next.detail.clone());
            }
            fits
        });
        self.0.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(256))]

        #[test]
        fn merging_keeps_counts_times_and_every_long_span(
            steps in prop::collection::vec((0..50u64, 0..300u64, 0..KINDS as u8), 1..200),
            first in 1..100u64,
        ) {
            let (mut row, mut now, mut time_by_kind) = (Row::default(), 0, [0; KINDS]);
            for &(gap, time, kind) in &steps {
                row.push(now + gap..now + gap + time, kind, Some(first), || Rc::new(time.to_string().into()));
                now += gap + time;
                time_by_kind[usize::from(kind)] += time;
            }
            let resolution = first * 2;
            row.coarsen(resolution);

            let sums: Vec<_> = row.0.iter().map(Cell::sums).collect();
            prop_assert_eq!(row.spans(), steps.len() as u64);
            for (kind, time) in time_by_kind.into_iter().enumerate() {
                prop_assert_eq!(sums.iter().map(|sum| sum.time_by_kind[kind]).sum::<u64>(), time);
            }
            for (cell, sum) in row.0.iter().zip(sums) {
                prop_assert!(sum.count == 1 || cell.span.end - cell.span.start <= resolution);
                prop_assert_eq!(&cell.detail.text, &sum.longest.0.to_string());
            }
        }
    }
}
