//! Reading a trace at ten times the events, threads and mappings.

use anyhow::{Result, ensure};

use super::Lab;
use crate::table;

const CASES: [(&str, &str); 6] = [
    ("1 million calls", "syscall_overhead 1000000 getppid"),
    ("10 million calls", "syscall_overhead 10000000 getppid"),
    ("1,000 threads, 4,000 mappings", "cost 1000"),
    ("10,000 threads, 40,000 mappings", "cost 10000"),
    ("10,000 threads in turn", "reuse 10000 spawn"),
    ("100,000 threads in turn", "reuse 100000 spawn"),
];

const READERS: [(&str, &str); 4] = [
    ("text", "tracer -o /dev/null"),
    ("Perfetto", "tracer export --format perfetto -o /dev/null"),
    ("HTML", "tracer export --format html -o /dev/null"),
    ("report", "tracer report -o /dev/null"),
];

pub fn run(lab: &Lab) -> Result<()> {
    let mut rows = vec![
        ["Time and peak memory"]
            .into_iter()
            .chain(READERS.map(|(name, _)| name))
            .map(String::from)
            .collect(),
    ];
    for (name, workload) in CASES {
        let recorded = lab.run_line(&format!("tracer record --backend ebpf -o out {workload}"))?;
        ensure!(!recorded.has_lost(), "{workload}: {}", recorded.stderr);
        let mut row = vec![name.to_owned()];
        for (_, reader) in READERS {
            let outcome = lab.run_line(&format!("{reader} --from out"))?;
            row.push(format!("{:.2} s, {:.0} MiB", outcome.seconds, outcome.peak_mib));
        }
        rows.push(row);
    }
    table::print(&rows);
    Ok(())
}
