//! `tracer doctor`: what works on this machine, and the command that mends what does not.

use std::io::Write;

use anyhow::Result;
use tracer_capture::doctor::{self, Check, Health};
use tracer_capture::live::TracerExit;

pub fn run() -> Result<TracerExit> {
    let diagnosis = doctor::examine();
    let mut out = std::io::stdout().lock();
    for Check { name, health, found } in &diagnosis.checks {
        let (mark, remedy) = match health {
            Health::Good => ("ok", None),
            Health::Untried => ("-", None),
            Health::Limited(remedy) => ("warn", Some(remedy)),
            Health::Broken(remedy) => ("FAIL", Some(remedy)),
        };
        writeln!(out, "{mark:<6}{name:<14}{found}")?;
        if let Some(remedy) = remedy {
            writeln!(out, "{:20}to mend: {remedy}", "")?;
        }
    }
    let (summary, status) = match (diagnosis.auto_takes_ebpf, diagnosis.ebpf, diagnosis.ptrace) {
        (_, true, _) => ("--backend auto takes ebpf", 0),
        (false, _, true) => ("--backend auto takes ptrace", 0),
        (true, _, true) => ("--backend auto takes ebpf, which fails; use --backend ptrace", 0),
        (_, false, false) => ("no backend works", 1),
    };
    writeln!(out, "\n{summary}")?;
    Ok(TracerExit::Status(status))
}
