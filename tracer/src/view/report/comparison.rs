//! What has changed since the baseline.

use super::{Page, known};
use crate::comparison::{Comparison, Row};
use crate::units::{Bytes, Count, Span};
use crate::view::style::Ink;

const ROWS_OF_EACH: usize = 4;

type Unit = fn(u64) -> String;

impl Page<'_> {
    pub(super) fn comparison(&mut self, comparison: &Comparison) {
        self.heading("Against the baseline");
        for warning in &comparison.warnings {
            self.item(
                self.report
                    .palette
                    .paint(Ink::ALARM, format!("warning: in the baseline, {warning}")),
            );
        }
        let time: Unit = |time| Span(time).to_string();
        let sections: [(&str, &[Row], Unit); 5] = [
            ("CPU or blocked in", &comparison.profile, time),
            ("calls of", &comparison.syscalls, |calls| calls.to_string()),
            ("waiting for", &comparison.locks, time),
            ("CPU of threads", &comparison.groups, time),
            ("peak memory of", &comparison.memory, |bytes| Bytes(bytes).to_string()),
        ];
        let (mut cells, mut changed, mut noisy) = (Vec::new(), 0, 0);
        for (what, rows, unit) in sections {
            let changes = rows.iter().filter(|row| !row.within_noise).count();
            let shown = if self.report.all_rows { rows.len() } else { changes.min(ROWS_OF_EACH) };
            cells.extend(rows[..shown].iter().map(|row| {
                let [before, after] = row.figures.map(|figure| known(figure.map(unit)));
                [before, after, change(row), format!("{what} {}", row.name)]
            }));
            changed += changes;
            noisy += rows.len() - changes;
        }
        let shown = cells.len();
        if shown > 0 {
            self.whole_table(["before", "after", "change", "<what"], cells.into_iter());
        }
        self.say_more(changed, shown);
        self.item(format!(
            "{} changed, and {noisy} stayed within noise.",
            Count(changed as u64, "figure")
        ));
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
