//! What sampling costs the program, the disk and the reader, beside other profilers at the same rate.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::Lab;
use super::stats::Samples;
use crate::{cargo, table};

const OUTPUT: &str = "profile";

/// Its name, the command that records into [`OUTPUT`], and the one that reports on that.
const PROFILERS: [(&str, &str, Option<&str>); 5] = [
    ("untraced", "", None),
    ("tracer record, no samples", "tracer record -q --sample-rate 0 -o profile", None),
    ("tracer record", "tracer record -q -o profile", Some("tracer report --from profile")),
    (
        "perf record, dwarf",
        "perf record -q -F 997 --call-graph dwarf -o profile",
        Some("perf report --stdio -i profile"),
    ),
    ("samply", "samply record --rate 997 --save-only -o profile", None),
];

#[derive(Clone, Default)]
struct Figures {
    percent_lost: Samples,
    kibibytes: Samples,
    report_millis: Samples,
}

pub fn run(lab: &Lab) -> Result<()> {
    let source = cargo::workspace().join("targets/fixtures/standalone/interruptions.rs");
    cargo::run(
        Command::new("rustc")
            .args(["--edition=2024", "-O", "--out-dir"])
            .arg(&lab.scratch)
            .arg(source),
    )?;
    let mut figures = vec![Figures::default(); PROFILERS.len()];
    for _ in 0..lab.few_pairs() {
        for (&(name, record, report), figures) in PROFILERS.iter().zip(&mut figures) {
            if let Err(error) = measure(lab, record, report, figures) {
                eprintln!("{name}: {error:#}");
            }
        }
    }
    let mut rows = vec![
        ["Profiler", "Time taken from the program, %", "On disk, KiB", "Report, ms"]
            .map(String::from)
            .to_vec(),
    ];
    for ((name, ..), Figures { percent_lost, kibibytes, report_millis }) in
        PROFILERS.iter().zip(&figures)
    {
        let cell = |samples: &Samples| {
            if samples.is_empty() { String::new() } else { samples.to_string() }
        };
        rows.push(vec![
            name.to_string(),
            percent_lost.to_string(),
            cell(kibibytes),
            cell(report_millis),
        ]);
    }
    table::print(&rows);
    Ok(())
}

fn measure(lab: &Lab, record: &str, report: Option<&str>, figures: &mut Figures) -> Result<()> {
    let output = |line: &str| {
        let output = lab
            .command(&lab.words(line))
            .stderr(Stdio::null())
            .output()
            .context("it is not installed")?;
        ensure!(output.status.success(), "`{line}` failed");
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    figures.percent_lost.push(output(&format!("{record} ./interruptions"))?.trim().parse()?);
    if record.is_empty() {
        return Ok(());
    }
    let file = lab.scratch.join(OUTPUT);
    figures.kibibytes.push(file.metadata()?.len() as f64 / 1024.0);
    if let Some(report) = report {
        let start = Instant::now();
        output(report)?;
        figures.report_millis.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(std::fs::remove_file(file)?)
}
