//! The costs that are not the traced program's own slowdown.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Lab;
use super::process::Process;
use super::stats::Samples;
use super::tools::{PERF_RECORD, PERF_TRACE, RECORD, TEXT};
use crate::table;

const LOOP: &str = "syscall_overhead 2000000 getppid";

pub fn run(lab: &Lab) -> Result<()> {
    let mut rows = vec![table::row(["Figure", "tracer", "Peer"])];
    for figure in [start_up, flood, text_rate, reading] {
        rows.extend(figure(lab)?.iter().map(|cells| cells.to_vec()));
    }
    table::print(&rows);
    Ok(())
}

type Rows = Result<Vec<[String; 3]>>;

/// Takes turns between the cases, so that a slow minute falls on all alike.
fn interleaved<const N: usize>(
    lab: &Lab,
    mut case: impl FnMut(usize) -> Result<f64>,
) -> Result<[Samples; N]> {
    let mut samples: [Samples; N] = std::array::from_fn(|_| Samples::default());
    for index in (0..N).cycle().take(N * lab.few_pairs()) {
        samples[index].push(case(index)?);
    }
    Ok(samples)
}

fn start_up(lab: &Lab) -> Rows {
    let daemon = Process::start(lab, &lab.words("tracer daemon --socket bench.sock"))?;
    // It loads probes for all its clients first.
    std::thread::sleep(Duration::from_secs(5));
    ensure!(lab.scratch.join("bench.sock").exists(), "the daemon did not start");
    let lines = [
        RECORD.words(lab, "true"),
        PERF_RECORD.words(lab, "true"),
        lab.words("tracer record --socket bench.sock -o out true"),
    ];
    let [ours, perfs, served] =
        interleaved(lab, |index| Ok(lab.run(&lines[index])?.seconds * 1e3))?;
    drop(daemon);
    Ok(vec![
        ["Tracing `true`, ms".into(), ours.to_string(), format!("perf record: {perfs}")],
        ["The same through the daemon, ms".into(), served.to_string(), String::new()],
    ])
}

fn flood(lab: &Lab) -> Rows {
    let outcome = lab.run_line(
        "tracer record --backend ebpf --duration 10s -o out syscall_overhead 1000000000 getppid",
    )?;
    let status = outcome.stderr.trim().rsplit(": ").next().unwrap_or_default();
    Ok(vec![[
        "A getppid flood of 10 s".into(),
        format!("{status}; {:.0} MiB resident", outcome.peak_mib),
        String::new(),
    ]])
}

/// Whether our text keeps up with calls that come ten times as fast as `perf trace` lets them.
fn text_rate(lab: &Lab) -> Rows {
    let under_perf = |_| PERF_TRACE.run(lab, "syscall_overhead 25000 getppid")?.outcome.nanos();
    let [allowed] = interleaved(lab, under_perf)?;
    let allowed = allowed.median().context("perf trace did not run")?;
    let gap = (allowed / 10.0) as u64;
    let calls = 5_000_000_000 / gap.max(1);
    let ended = TEXT.run(lab, &format!("syscall_overhead {calls} {gap} getppid"))?;
    let (nanos, has_lost) = (ended.outcome.nanos()?, ended.has_lost);
    let ours = format!("{:.2}, {}", 1e3 / nanos, if has_lost { "with loss" } else { "none lost" });
    Ok(vec![[
        "Text to a file for 5 s, million calls a second".into(),
        ours,
        format!("perf trace: {:.2}", 1e3 / allowed),
    ]])
}

fn reading(lab: &Lab) -> Rows {
    const CALLS: f64 = 2e6;
    for (tool, name) in [(RECORD, "ours"), (PERF_RECORD, "perfs")] {
        lab.run(&tool.words(lab, LOOP))?;
        std::fs::rename(lab.scratch.join("out"), lab.scratch.join(name))?;
    }
    let mut discard = lab.words("sh -c");
    discard.push("perf script -i perfs >/dev/null".into());
    let perfs = CALLS / 1e6 / lab.run(&discard)?.seconds;
    let [ours] =
        interleaved(lab, |_| Ok(CALLS / 1e6 / lab.run_line("tracer report --from ours")?.seconds))?;
    let bytes_each =
        |name| std::fs::metadata(lab.scratch.join(name)).map(|file| file.len() as f64 / CALLS);
    Ok(vec![
        [
            "`report`, million calls a second".into(),
            ours.to_string(),
            format!("perf script: {perfs:.2}"),
        ],
        [
            "On disk, bytes a call".into(),
            format!("{:.1}", bytes_each("ours")?),
            format!("perf record: {:.0}", bytes_each("perfs")?),
        ],
    ])
}
