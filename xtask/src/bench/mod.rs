//! `cargo xtask bench`: the tracer beside its peers, as ratios from one run.

mod bystander;
mod daemon;
mod figures;
mod growth;
mod lab;
mod overhead;
mod page;
mod pair;
mod process;
mod profile;
mod server;
mod stats;
mod tools;
mod workloads;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum, value_parser};

use lab::Lab;

#[derive(Args)]
pub struct Bench {
    /// Only these parts
    parts: Vec<Part>,
    /// How many pairs of a traced and an untraced run make a figure. What is slow gets a quarter, or 6
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u16).range(1..))]
    pairs: u16,
    /// In `overhead`, begin no new round of pairs after this long
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// In `overhead` and `bystander`, only these tools
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(tools::ALL.map(|tool| tool.key)))]
    tools: Vec<String>,
    /// In `overhead`, only these workloads
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(workloads::ALL.map(|workload| workload.key)))]
    workloads: Vec<String>,
    /// Measure this binary instead of a release build of the tracer
    #[arg(long, value_name = "FILE")]
    tracer: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Each workload under each tool
    Overhead,
    /// What a trace adds to the calls of other processes
    Bystander,
    /// The light daemon's CPU and memory, beside a loaded server
    Daemon,
    /// Floods, start-up and reading
    Figures,
    /// Time and memory at ten times the work
    Growth,
    /// Sampling, beside perf and samply
    Profile,
    /// The exported page, with a million events
    Page,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        ensure!(
            nix::unistd::Uid::effective().is_root(),
            "the benchmarks need root, for eBPF and tracefs"
        );
        let lab = Lab::new(self.tracer.as_deref(), self.pairs.into())?;
        let wants = |part| self.parts.is_empty() || self.parts.contains(&part);
        if wants(Part::Overhead) {
            let tools = chosen(&tools::ALL, &self.tools, |tool| tool.key);
            if tools.iter().any(|tool| tool.key == tools::LAST_RELEASE.key) {
                lab.build_last_release()?;
            }
            let workloads = chosen(&workloads::ALL, &self.workloads, |workload| workload.key);
            let limit = self.seconds.map(|seconds| Duration::from_secs(seconds.into()));
            overhead::run(&lab, &tools::that_start(&lab, tools), &workloads, limit)?;
        }
        if wants(Part::Bystander) {
            let tools = chosen(&bystander::TOOLS, &self.tools, |tool| tool.key);
            bystander::run(&lab, &tools::that_start(&lab, tools))?;
        }
        if wants(Part::Daemon) {
            daemon::run(&lab)?;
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
        if wants(Part::Page) {
            page::run(&lab)?;
        }
        Ok(std::fs::remove_dir_all(&lab.scratch)?)
    }
}

/// With no `keys`, that is all of them.
fn chosen<T: Copy>(all: &[T], keys: &[String], key_of: fn(&T) -> &str) -> Vec<T> {
    let is_chosen = |item: &T| keys.is_empty() || keys.iter().any(|key| key == key_of(item));
    all.iter().copied().filter(is_chosen).collect()
}
