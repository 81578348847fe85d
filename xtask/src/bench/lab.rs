//! What every part of the benchmark shares: the binaries, a folder for output, and how often to measure.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use super::stats::FEWEST_FOR_AN_INTERVAL;
use crate::cargo;

const LAST_RELEASE: &str = "e941563";

pub struct Lab {
    tracer: PathBuf,
    /// The folder that holds the targets.
    built: PathBuf,
    /// The working directory of every command.
    pub scratch: PathBuf,
    pub pairs: usize,
}

impl Lab {
    /// Builds the targets, and the tracer unless one is given.
    pub fn new(tracer: Option<&Path>, pairs: usize) -> Result<Self> {
        let (tracer, built) = match tracer {
            Some(tracer) => (std::path::absolute(tracer)?, cargo::build_targets()?),
            None => {
                let built = cargo::build_release()?;
                (built.join("tracer"), built)
            }
        };
        let scratch = cargo::target_dir().join("bench");
        if scratch.exists() {
            fs::remove_dir_all(&scratch)?;
        }
        fs::create_dir_all(&scratch)?;
        mount_tracefs().context("cannot mount tracefs, which perf and bpftrace need")?;
        Ok(Self { tracer, built, scratch, pairs })
    }

    /// Puts it among the targets, as `last-release`.
    pub fn build_last_release(&self) -> Result<()> {
        let source = cargo::target_dir().join(format!("release-{LAST_RELEASE}"));
        if !source.join("Cargo.toml").exists() {
            let archive = self.scratch.join("release.tar");
            let mut git = Command::new("git");
            cargo::run(
                git.current_dir(cargo::workspace())
                    .args(["archive", LAST_RELEASE, "-o"])
                    .arg(&archive),
            )?;
            fs::create_dir_all(&source)?;
            cargo::run(Command::new("tar").arg("-xf").arg(archive).current_dir(&source))?;
        }
        let build = ["build", "--locked", "--release", "--bin", "tracer", "--target-dir", "built"];
        cargo::run(cargo::command().current_dir(&source).args(build))?;
        fs::copy(source.join("built/release/tracer"), self.built.join("last-release"))?;
        Ok(())
    }

    /// How often to measure what takes seconds each time.
    pub fn few_pairs(&self) -> usize {
        (self.pairs / 4).max(FEWEST_FOR_AN_INTERVAL).min(self.pairs)
    }

    /// Splits `line` at spaces. A word that names one of our binaries becomes its path.
    pub fn words(&self, line: &str) -> Vec<String> {
        let resolve = |word: &str| {
            let path = if word == "tracer" { self.tracer.clone() } else { self.built.join(word) };
            if path.is_file() { path.display().to_string() } else { word.to_owned() }
        };
        line.split_whitespace().map(resolve).collect()
    }

    pub fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(&self.scratch);
        command.env_remove("SUDO_UID").stdin(Stdio::null());
        command
    }
}

/// In a mount namespace of our own, so that the machine is left as it was.
fn mount_tracefs() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
    if Path::new("/sys/kernel/tracing/events").exists() {
        return Ok(());
    }
    mount(Some("tracefs"), "/sys/kernel/tracing", Some("tracefs"), MsFlags::empty(), None::<&str>)
}
