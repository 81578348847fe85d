//! `cargo xtask bench`: the tracer beside its peers, as ratios from one run.

mod figures;
mod growth;
mod overhead;
mod profile;
mod tools;

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use crate::cargo;

#[derive(Args)]
pub struct Bench {
    /// Only these parts
    parts: Vec<Part>,
    /// How many times to run each case
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// In `overhead`, only the tools whose names contain this
    #[arg(long, default_value = "")]
    tool: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Each workload under each tool
    Overhead,
    /// Bystanders, floods, start-up and reading
    Figures,
    /// Time and memory at ten times the work
    Growth,
    /// Sampling, beside perf and samply
    Profile,
}

/// Where the binaries are, and where output may go.
pub struct Lab {
    built: PathBuf,
    scratch: PathBuf,
    rounds: usize,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        ensure!(
            nix::unistd::Uid::effective().is_root(),
            "the benchmarks need root, for eBPF and tracefs"
        );
        let lab = Lab {
            built: cargo::build_release()?,
            scratch: cargo::target_dir().join("bench"),
            rounds: self.rounds.into(),
        };
        std::fs::create_dir_all(&lab.scratch)?;
        mount_tracefs().context("cannot mount tracefs, which perf and bpftrace need")?;
        let wants = |part| self.parts.is_empty() || self.parts.contains(&part);
        if wants(Part::Overhead) {
            overhead::run(&lab, &self.tool)?;
        }
        if wants(Part::Figures) {
            figures::run(&lab)?;
        }
        if wants(Part::Growth) {
            growth::run(&lab)?;
        }
        if wants(Part::Profile) {
            profile::run(&lab)?;
        }
        Ok(std::fs::remove_dir_all(&lab.scratch)?)
    }
}

/// In a mount namespace of our own, so that the machine is left as it was.
fn mount_tracefs() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
    if std::path::Path::new("/sys/kernel/tracing/events").exists() {
        return Ok(());
    }
    mount(Some("tracefs"), "/sys/kernel/tracing", Some("tracefs"), MsFlags::empty(), None::<&str>)
}

impl Lab {
    /// Splits `line` at spaces. A word that names one of our binaries becomes its path.
    fn words(&self, line: &str) -> Vec<String> {
        let resolve = |word: &str| {
            let path = self.built.join(word);
            if path.is_file() { path.display().to_string() } else { word.to_owned() }
        };
        line.split_whitespace().map(resolve).collect()
    }

    fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(&self.scratch).env_remove("SUDO_UID");
        command
    }
}

#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }

    fn least(&self) -> f64 {
        self.0.iter().copied().fold(f64::NAN, f64::min)
    }

    fn median(&self) -> f64 {
        self.sorted().get(self.0.len() / 2).copied().unwrap_or(f64::NAN)
    }
}

/// The median, then the least and the most.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Three significant digits.
        let digits = match self.median() {
            100.0.. => 0,
            10.0.. => 1,
            _ => 2,
        };
        match self.sorted()[..] {
            [] => f.write_str("no result"),
            [only] => write!(f, "{only:.digits$}"),
            [least, .., most] => {
                write!(f, "{:.digits$} ({least:.digits$}-{most:.digits$})", self.median())
            }
        }
    }
}
