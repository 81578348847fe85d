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
        let built = cargo::build_release()?;
        let mut tracer = Command::new(built.join("tracer"));
        if self.daemon {
            tracer.args(["daemon", "--metrics", "9464"]);
        }
        Err(tracer.arg("--").arg(built.join(&self.name)).args(&self.args).exec())
            .context("cannot run the tracer")
    }
}

pub fn target_names() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(cargo::workspace().join("targets/src/bin"))? {
        names.extend(entry?.path().file_stem().map(|name| name.to_string_lossy().into_owned()));
    }
    names.sort();
    Ok(names)
}
