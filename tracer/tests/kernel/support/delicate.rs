//! The fixture that fails if it is disturbed.

use std::process::Command;

use super::{Folder, Running, Trace, Tracer, fixture};

/// Traces it to its end.
pub fn trace(tracer: &Tracer, mode: &str) -> Trace {
    let trace = tracer.trace(fixture("delicate"), &[mode]);
    assert!(trace.run.status.success(), "{}", trace.run.stderr);
    trace
}

/// It is traced into the file `trace`.
pub fn command(folder: &Folder, tracer: &Tracer, mode: &str) -> Command {
    let mut command = tracer.command(&[], &folder.path().join("trace"));
    command.arg(fixture("delicate")).arg(mode);
    command
}

/// Returns once it has printed its pid. It runs until its input ends.
pub fn start(command: &mut Command) -> (Running, u32) {
    let mut running = Running::start(command);
    let pid = running.line_with("").parse().unwrap();
    (running, pid)
}
