//! What the light daemon takes for itself, while it watches a server under full load.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Lab;
use super::server::Server;
use super::stats::Samples;
use super::tools::Tool;
use crate::table;

const DAEMON: Tool =
    Tool::new("daemon", "tracer daemon --light", "tracer daemon --light --socket bench.sock --");

/// Long enough to hold the work that the daemon does only once or twice a second.
const SPELL: Duration = Duration::from_millis(950);

/// A light trace looks more often at first, and has slowed down to its lasting pace after this long.
const SETTLING: Duration = Duration::from_secs(25);

pub fn run(lab: &Lab) -> Result<()> {
    let server = Server::start(lab, &DAEMON).context(DAEMON.name)?;
    let share = || {
        let mut percent = Samples::default();
        for _ in 0..lab.few_pairs() {
            let load = server.load(lab, SPELL)?;
            percent.push(100.0 * load.tool_cpu.div_duration_f64(load.elapsed));
        }
        anyhow::Ok(percent.to_string())
    };
    let at_first = share()?;
    server.load(lab, SETTLING)?;
    let settled = share()?;
    let daemon = server.session.process.pid;
    let peak = peak_mib(daemon)?;
    // It outlives its workload, and ends the server as it stops.
    kill(daemon, Signal::SIGTERM)?;
    server.session.wait(lab)?;

    let title = "Beside axum under load";
    table::print(&[
        table::row([title, "Share of one CPU at first, %", "After 30 s, %", "Peak resident, MiB"]),
        table::row([DAEMON.name, &at_first, &settled, &format!("{peak:.0}")]),
    ]);
    Ok(())
}

fn peak_mib(pid: Pid) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib: f64 = peak.context("the daemon has ended")?.trim_end_matches("kB").trim().parse()?;
    Ok(kib / 1024.0)
}
