//! What a tool, while it traces an idle program, adds to the calls of a process that it does not trace.

use anyhow::Result;
use nix::sys::signal::{Signal, kill};

use super::Lab;
use super::pair::Pair;
use super::stats::Samples;
use super::tools::{LIGHT, PERF_RECORD, RECORD, Tool};
use crate::table;

pub const TOOLS: [Tool; 3] = [RECORD, LIGHT, PERF_RECORD];

/// With more, the interval would be narrower than anyone needs.
const MOST_PAIRS: usize = 20;
const RUNS: usize = 16;

pub fn run(lab: &Lab, tools: &[Tool]) -> Result<()> {
    let mut added = vec![Samples::default(); tools.len()];
    for round in 0..lab.pairs.min(MOST_PAIRS) {
        for (tool, added) in tools.iter().zip(&mut added) {
            let pair = Pair::measure(round, tool, |half| call_beside(lab, half))?;
            added.push(pair.traced - pair.untraced);
        }
    }
    let mut rows = vec![table::row(["Tool", "Added to an untraced process's call, ns"])];
    for (tool, added) in tools.iter().zip(added) {
        rows.push(table::row([tool.name, &added.to_string()]));
    }
    table::print(&rows);
    Ok(())
}

/// In nanoseconds. Noise only ever adds time, so this is the least of several very short runs.
fn call_beside(lab: &Lab, tool: &Tool) -> Result<f64> {
    let idle = tool.start(lab, "sleep 3600")?;
    let mut least = f64::INFINITY;
    for _ in 0..RUNS {
        least = least.min(lab.run_line("syscall_overhead 10000 getppid")?.nanos()?);
    }
    kill(idle.program, Signal::SIGTERM)?;
    idle.wait(lab)?;
    Ok(least)
}
