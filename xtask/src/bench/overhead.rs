//! How much each tool costs each workload.
//!
//! A round measures one pair for every tool and workload, so a slow minute falls on all alike.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Lab;
use super::pair::Pair;
use super::stats::Samples;
use super::tools::Tool;
use super::workloads::{Cost, Workload};
use crate::table;

/// The pairs of one tool on one workload.
#[derive(Default)]
struct Cell {
    pairs: Vec<Pair<Cost>>,
    /// A tool that drops events does less work, so these pairs are only counted.
    lossy: usize,
}

/// A table, in which each pair gives `traced` of its traced run over `untraced` of the other.
struct Ratio {
    title: &'static str,
    traced: fn(&Cost) -> Option<f64>,
    untraced: fn(&Cost) -> Option<f64>,
}

const RATIOS: [Ratio; 4] = [
    Ratio {
        title: "Time, over untraced",
        traced: |cost| Some(cost.time),
        untraced: |cost| Some(cost.time),
    },
    Ratio { title: "p99, over untraced", traced: |cost| cost.p99, untraced: |cost| cost.p99 },
    Ratio {
        title: "Program's CPU, over untraced",
        traced: |cost| cost.program_cpu,
        untraced: |cost| cost.program_cpu,
    },
    Ratio {
        title: "Tool's CPU, over untraced program's",
        traced: |cost| Some(cost.tool_cpu),
        untraced: |cost| cost.program_cpu,
    },
];

/// A tool, and a cell for each workload.
type Row = (Tool, Vec<Cell>);

pub fn run(
    lab: &Lab,
    tools: &[Tool],
    workloads: &[Workload],
    limit: Option<Duration>,
) -> Result<()> {
    for workload in workloads {
        workload.prepare(lab).context(workload.name)?;
    }
    let empty_row = |&tool| (tool, workloads.iter().map(|_| Cell::default()).collect());
    let mut rows: Vec<Row> = tools.iter().map(empty_row).collect();
    let started = Instant::now();
    for round in 0..lab.pairs {
        if limit.is_some_and(|limit| started.elapsed() > limit) {
            break;
        }
        eprintln!("round {} of {} ({} s)", round + 1, lab.pairs, started.elapsed().as_secs());
        measure_round(lab, round, workloads, &mut rows)?;
    }
    for ratio in &RATIOS {
        print_ratios(ratio, workloads, &rows);
    }
    print_counts(workloads, &rows);
    Ok(())
}

fn measure_round(lab: &Lab, round: usize, workloads: &[Workload], rows: &mut [Row]) -> Result<()> {
    for (column, workload) in workloads.iter().enumerate() {
        for (tool, cells) in rows.iter_mut() {
            if tool.slowness > 1 && round >= lab.few_pairs() {
                continue;
            }
            let pair =
                Pair::measure(round, tool, |half| workload.measure(lab, half, tool.slowness))
                    .with_context(|| format!("{} on {}", tool.name, workload.name))?;
            if pair.traced.has_lost {
                cells[column].lossy += 1;
            } else {
                cells[column].pairs.push(pair);
            }
        }
    }
    Ok(())
}

/// Leaves out the workloads that have no such figure.
fn print_ratios(ratio: &Ratio, workloads: &[Workload], rows: &[Row]) {
    let mut lines = vec![table::row([ratio.title]), table::row(["untraced"])];
    lines.extend(rows.iter().map(|(tool, _)| table::row([tool.name])));
    for (column, workload) in workloads.iter().enumerate() {
        let cells = || rows.iter().map(|(_, cells)| &cells[column]);
        let pairs = cells().flat_map(|cell| &cell.pairs);
        let untraced: Samples = pairs.filter_map(|pair| (ratio.untraced)(&pair.untraced)).collect();
        let Some(untraced) = untraced.median() else { continue };
        lines[0].push(workload.name.into());
        lines[1].push(time(untraced));
        for (line, cell) in lines[2..].iter_mut().zip(cells()) {
            let ratios: Samples = cell.pairs.iter().filter_map(|pair| ratio.of(pair)).collect();
            line.push(ratios.to_string());
        }
    }
    if lines[0].len() > 1 {
        table::print(&lines);
    }
}

impl Ratio {
    fn of(&self, pair: &Pair<Cost>) -> Option<f64> {
        Some((self.traced)(&pair.traced)? / (self.untraced)(&pair.untraced)?)
    }
}

fn print_counts(workloads: &[Workload], rows: &[Row]) {
    let mut lines = vec![table::row(["Pairs"])];
    lines[0].extend(workloads.iter().map(|workload| workload.name.to_owned()));
    for (tool, cells) in rows {
        let mut line = table::row([tool.name]);
        line.extend(cells.iter().map(|cell| match cell.lossy {
            0 => cell.pairs.len().to_string(),
            lossy => format!("{}, and {lossy} lossy", cell.pairs.len()),
        }));
        lines.push(line);
    }
    table::print(&lines);
}

fn time(nanos: f64) -> String {
    match nanos {
        ..1e3 => format!("{nanos:.0} ns"),
        ..1e6 => format!("{:.1} us", nanos / 1e3),
        _ => format!("{:.1} ms", nanos / 1e6),
    }
}
