//! What has changed since the baseline.

use tracer_analysis::comparison::Comparison;
use tracer_record::units::Count;

use super::Page;
use crate::changes::sections;
use crate::style::Ink;

const ROWS_OF_EACH: usize = 4;

impl Page<'_> {
    pub(super) fn comparison(&mut self, comparison: &Comparison) {
        self.heading(format!("Against the baseline {}", comparison.baseline));
        for warning in &comparison.warnings {
            self.item(
                self.report
                    .palette
                    .paint(Ink::ALARM, format!("warning: in the baseline, {warning}")),
            );
        }
        let (mut cells, mut changed, mut noisy, mut unknown) = (Vec::new(), 0, 0, 0);
        for section in sections(comparison) {
            let rows = section.rows;
            let changes = rows.iter().filter(|row| !row.within_noise).count();
            let shown = if self.report.all_rows { rows.len() } else { changes.min(ROWS_OF_EACH) };
            cells.extend(rows[..shown].iter().map(|row| section.cells(row)));
            changed += changes;
            noisy += rows.len() - changes - section.unknown();
            unknown += section.unknown();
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
        if unknown > 0 {
            self.item(format!(
                "{} could not be compared, since one of the traces does not have them.",
                Count(unknown as u64, "figure")
            ));
        }
    }
}
