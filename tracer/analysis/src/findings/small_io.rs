//! Many tiny reads or writes in a row, where a buffer would have made a few large ones.

use tracer_record::units::{Bytes, Count, Span};

use super::{Case, Finding, MILLISECOND, Rule, When, percent};
use crate::model::snapshot::WastedCalls;

/// A loss can only make the count too low.
pub const RULE: Rule = Rule { find, when: When::Always };

const FEWEST: u64 = 5000;
const SHORTEST: u64 = 10 * MILLISECOND;
const SMALLEST_PERCENT_OF_CPU_TIME: u64 = 5;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let matters = |row: &&WastedCalls| {
        row.calls >= FEWEST
            && row.time_ns >= SHORTEST
            && percent(row.time_ns, case.cpu_time().max(1)) >= SMALLEST_PERCENT_OF_CPU_TIME
    };
    case.process.conduct.small_io.iter().filter(matters).map(|row| finding(case, row)).collect()
}

fn finding(case: &Case<'_>, row: &WastedCalls) -> Finding {
    let (what, way, remedy) = match row.call.as_str() {
        "read" | "recvfrom" => ("read", "from", "wrap it in a BufReader"),
        _ => (
            "write",
            "to",
            "wrap it in a BufWriter, and flush once at the end; standard output is flushed at every line unless you do",
        ),
    };
    let others = match row.other_endpoints {
        0 => String::new(),
        count => format!(" and {}", Count(count, "other")),
    };
    let message = format!(
        "{} of about {} {way} {}{others} took {}",
        Count(row.calls, what),
        Bytes(row.bytes / row.calls),
        row.endpoint.as_deref().unwrap_or("a file"),
        Span(row.time_ns)
    );
    const BUFFER: u64 = 8 << 10;
    let evidence = vec![format!(
        "each followed another at once; through a buffer of {}, those {} would take {}",
        Bytes(BUFFER),
        Bytes(row.bytes),
        Count(row.bytes.div_ceil(BUFFER), "call")
    )];
    let finding = Finding {
        evidence,
        cost_ns: Some(row.time_ns),
        ..case.finding("small-io", message, remedy)
    };
    finding.blaming(row.culprit.as_ref())
}
