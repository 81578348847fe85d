//! Bytes, calls and time for each file and peer.

use tracer_analysis::analyses::io::IoRow;
use tracer_record::units::{Bytes, Span};

use super::Page;

impl Page<'_> {
    pub(super) fn io(&mut self) {
        self.heading("Files and sockets, by the time in their calls or until their answers");
        if !self.snapshot().visibility.call_boundaries {
            return self.item(super::calls::NOT_COUNTED);
        }
        let rows = &self.snapshot().analyses.io.rows;
        if rows.is_empty() {
            return self.item("Nothing was seen to be read or written.");
        }
        let cells = |IoRow { name, totals, .. }: &IoRow| {
            let ring = match totals.ring_operations {
                0 => String::new(),
                count => format!(" ({count} through io_uring)"),
            };
            [
                Span(totals.time_ns()).to_string(),
                totals.reads.to_string(),
                Bytes(totals.read_bytes).to_string(),
                totals.writes.to_string(),
                Bytes(totals.written_bytes).to_string(),
                totals.syncs.to_string(),
                format!("{name}{ring}"),
            ]
        };
        self.table(
            ["time", "reads", "read", "writes", "written", "syncs", "<file or peer"],
            rows.iter().map(cells),
        );
    }
}
