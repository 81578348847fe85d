//! How much slower each workload runs under each tool, by the workload's own clock.

use std::fs;

use anyhow::Result;

use super::tools::{self, Tool};
use super::{Lab, Samples};
use crate::table;

/// Each one's name, its command with `N` for the amount of work, and that amount.
const WORKLOADS: [(&str, &str, u64); 6] = [
    ("getppid", "syscall_overhead N getppid", 1_500_000),
    ("mmap loop", "syscall_overhead N mmap", 120_000),
    ("spawn + join", "reuse N spawn", 15_000),
    ("channel", "reuse N channel", 60_000),
    ("ripgrep", "/usr/bin/rg --stats -c --no-ignore -i needle\\w+stack tree", 0),
    ("tokio_echo", "tokio_echo N", 80_000),
];

pub fn run(lab: &Lab, only: &str) -> Result<()> {
    plant_tree(lab)?;
    let tools: Vec<&Tool> = tools::ALL
        .iter()
        .filter(|tool| tool.name == tools::UNTRACED.name || tool.name.contains(only))
        .collect();
    // A machine's speed drifts, so each time is divided by that of the untraced run in the same round.
    // That run comes first, and keeps its time in nanoseconds. Runs that lost events are left out.
    let mut results = vec![vec![Samples::default(); WORKLOADS.len()]; tools.len()];
    for round in 1..=lab.rounds {
        eprintln!("round {round} of {}", lab.rounds);
        for (column, (_, line, amount)) in WORKLOADS.iter().enumerate() {
            let mut base = None;
            for (tool, row) in tools.iter().zip(&mut results) {
                let (nanos, has_lost) = tool
                    .measure(lab, &line.replace(" N", &format!(" {}", amount / tool.slowness)))?;
                if !has_lost {
                    row[column].0.push(nanos / base.unwrap_or(1.0));
                }
                base.get_or_insert(nanos);
            }
        }
    }
    let mut rows = vec![
        ["Time, over untraced"]
            .into_iter()
            .chain(WORKLOADS.map(|(name, ..)| name))
            .map(String::from)
            .collect(),
    ];

    rows.push(
        [tools[0].name.into()]
            .into_iter()
            .chain(results[0].iter().map(|nanos| time(nanos.median())))
            .collect(),
    );
    for (tool, row) in tools.iter().zip(&results).skip(1) {
        let cell = |samples: &Samples| match lab.rounds - samples.0.len() {
            0 => samples.to_string(),
            lossy => format!("{samples}, {lossy} lossy"),
        };
        rows.push([tool.name.into()].into_iter().chain(row.iter().map(cell)).collect());
    }
    table::print(&rows);
    Ok(())
}

fn time(nanos: f64) -> String {
    match nanos {
        ..1e3 => format!("{nanos:.0} ns"),
        ..1e6 => format!("{:.1} us", nanos / 1e3),
        _ => format!("{:.0} ms", nanos / 1e6),
    }
}

/// 20,000 files of 1 to 32 KiB, which is about the shape of a large source tree.
fn plant_tree(lab: &Lab) -> Result<()> {
    let line =
        "fn haystack(straw: &Bale, needle_count: usize) -> Option<Pin> { straw.find(needle) }\n";
    for index in 0..20_000usize {
        let dir = lab.scratch.join(format!("tree/{}/{}", index % 40, index / 40 % 25));
        fs::create_dir_all(&dir)?;
        let needle = if index == 0 { "needle_in_haystack" } else { "" };
        fs::write(
            dir.join(format!("{index}.rs")),
            line.repeat((1024 << (index % 6)) / line.len()) + needle,
        )?;
    }
    // Writing it back later would take a CPU from some run.
    nix::unistd::sync();
    Ok(())
}
