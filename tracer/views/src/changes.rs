//! A comparison in words, for the report and for the page.

use tracer_analysis::comparison::{Comparison, Row};
use tracer_record::units::{Bytes, Span};

/// The rows that compare one kind of figure.
pub struct Section<'a> {
    what: &'static str,
    pub rows: &'a [Row],
    unit: fn(u64) -> String,
}

pub fn sections(comparison: &Comparison) -> [Section<'_>; 8] {
    let section = |what, rows, unit| Section { what, rows, unit };
    let time: fn(u64) -> String = |time| Span(time).to_string();
    [
        section("p99 of", &comparison.endpoints[..], time),
        section("p99 of peer", &comparison.peers, time),
        section("CPU or blocked in", &comparison.profile[..], time),
        section("calls of", &comparison.syscalls, |calls| calls.to_string()),
        section("waiting for", &comparison.locks, time),
        section("CPU of threads", &comparison.groups, time),
        section("live bytes of", &comparison.heap, |bytes| Bytes(bytes).to_string()),
        section("peak memory of", &comparison.memory, |bytes| Bytes(bytes).to_string()),
    ]
}

impl Section<'_> {
    /// How many figures one of the traces could not tell.
    pub fn unknown(&self) -> usize {
        self.rows.iter().filter(|row| row.unknown).count()
    }

    /// Before, after, the change, and what has changed.
    pub fn cells(&self, row: &Row) -> [String; 4] {
        let [before, after] = row.figures.map(|figure| figure.map_or("-".into(), self.unit));
        [before, after, change(row), format!("{} {}", self.what, row.name)]
    }
}

fn change(row: &Row) -> String {
    match row.figures {
        [None, _] | [_, None] => "-".into(),
        _ if row.within_noise => "noise".into(),
        [Some(0), _] => "new".into(),
        [Some(before), Some(after)] => {
            format!("{:+.0}%", (after as f64 / before as f64 - 1.0) * 100.0)
        }
    }
}
