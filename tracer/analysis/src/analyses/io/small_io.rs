//! Many tiny reads or writes in a row, where a buffer would have made a few large ones.

use tracer_syscall::nr;

use super::WastedCalls;
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "small-io",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Process,
    needs: &[Need::RUNS_OF_CALLS, RING_OPERATIONS],
    explains: &[(Link::SameFunction, &[Kind::BlockingInAsync, Kind::LongPoll, Kind::OnCpu])],
    describe: || {
        format!(
            "{MIN_CALLS} tiny reads or writes in a row take {} and {MIN_PERCENT_OF_CPU_TIME}% of the CPU time",
            Span(MIN_TIME)
        )
    },
    find,
};

const RING_OPERATIONS: Need = Need {
    if_unmet: Unmet::Weakens,
    why_unmet: |run| {
        run.analyses.io.has_unseen_ring_io.then_some("to see what goes through io_uring takes eBPF, a profile, and the kernel's tracepoints for it")
    },
};

const MIN_CALLS: u64 = 5000;
const MIN_TIME: u64 = 10 * MILLISECOND;
const MIN_PERCENT_OF_CPU_TIME: u64 = 5;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let matters = |row: &&WastedCalls| {
        row.calls >= MIN_CALLS
            && row.time_ns >= MIN_TIME
            && percent(row.time_ns, case.cpu_time().max(1)) >= MIN_PERCENT_OF_CPU_TIME
    };
    case.process.analyses.io.small_io.iter().filter(matters).map(|row| finding(case, row)).collect()
}

fn finding(case: &Case<'_>, row: &WastedCalls) -> Finding {
    let (what, way, remedy) = match row.call {
        nr::READ | nr::RECVFROM => ("read", "from", "wrap it in a BufReader"),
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
        ..case.finding(Kind::SmallIo, message, remedy)
    };
    finding.blaming(row.culprit.as_ref())
}
