//! `cargo xtask run`: from a fresh checkout to a trace.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::cargo;

#[derive(Args)]
pub struct Run {
    /// Run it as the workload of `tracer daemon`, with metrics on port 9464
    #[arg(long)]
    daemon: bool,
    /// The target to trace
    #[arg(default_value = "hello_thread")]
    name: String,
    /// Its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        let names = target_names()?;
        ensure!(
            names.contains(&self.name),
            "there is no target `{}`; choose one of: {}",
            self.name,
            names.join(", ")
        );
        let mut tracer = Command::new(cargo::build_dev_tracer()?);
        let target = cargo::build_target(&self.name)?;
        if self.daemon {
            tracer.args(["daemon", "--metrics", "9464"]);
        }
        let error = tracer.arg("--").arg(target).args(&self.args).exec();
        Err(error).context("cannot run the tracer")
    }
}

pub fn target_names() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(cargo::workspace().join("targets/src/bin"))? {
        if let Some(name) = entry?.path().file_stem() {
            names.push(name.to_string_lossy().into_owned());
        }
    }
    names.sort();
    Ok(names)
}
