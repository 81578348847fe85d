//! Whether ptrace and perf work here, tried on a child that never runs its command.

use anyhow::{Context, Result};
use nix::sys::ptrace::{self, Options};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::perf::Counters;
use crate::launch::Command;

pub fn try_ptrace() -> Result<()> {
    on_a_child(|pid| ptrace::seize(pid, Options::empty()).context("cannot take hold of a child"))
}

pub fn try_perf() -> Result<()> {
    on_a_child(|pid| {
        let mut counters = Counters::default();
        counters.watch_switches_and_faults(&[pid.as_raw() as u32], true, false)?;
        Ok(counters.map().map(drop)?)
    })
}

fn on_a_child(trial: impl FnOnce(Pid) -> Result<()>) -> Result<()> {
    let command = Command {
        argv: vec![std::env::current_exe().context("cannot find a program to try it on")?.into()],
        env_changes: Vec::new(),
        identity: None,
        stdio: None,
        seccomp: None,
    };
    let child = command.spawn_held()?;
    let pid = Pid::from_raw(child.pid() as i32);
    let outcome = trial(pid);
    drop(child);
    // It fails only where SIGCHLD is ignored, and then there is nothing to reap.
    let _ = waitpid(pid, None);
    outcome
}
