//! What must hold under ptrace. The fixture fails if it is disturbed.

mod attach;
mod launch;
mod unprivileged;

use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Folder, Json, Run, Running, Trace, Tracer, eventually, fixture};

const PTRACE: &str = "tracer --backend ptrace --format jsonl -o trace";

fn delicate(folder: &Folder, tracer: &str, mode: &str) -> Command {
    let mut command = folder.command(tracer);
    command.arg(fixture("delicate")).arg(mode);
    command
}

/// Returns once the fixture has printed its pid. It runs until its input ends.
fn start(command: &mut Command) -> (Running, i32) {
    let mut running = Running::start(command);
    let pid = running.line_with("").parse().unwrap();
    (running, pid)
}

fn ends_well(mut running: Running) -> bool {
    drop(running.child.stdin.take());
    running.wait().success()
}

/// A line of `/proc/PID/status`, or nothing once the process is gone.
fn status(pid: i32, key: &str) -> String {
    let text = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default().trim().into()
}

fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
