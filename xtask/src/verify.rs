//! `cargo xtask verify`: the kernel tests that take the machine for themselves, one at a time.
//!
//! They are in `tracer/tests/kernel/verify` and `score.rs`, and `cargo xtask test` ignores them.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use crate::cargo;

#[derive(Args)]
pub struct Verify {
    /// Only these targets
    names: Vec<String>,
    /// Only score the planted faults; any names are then of those programs
    #[arg(long)]
    planted: bool,
    /// Score them under `--light`
    #[arg(long, requires = "planted")]
    light: bool,
    /// Record the planted faults anew, for the tests that read stored recordings
    #[arg(long, conflicts_with = "planted")]
    store: bool,
    /// Leave out the claims that need a quiet machine
    #[arg(long)]
    no_timing: bool,
    /// Check this binary instead of a release build of the tracer
    #[arg(long, value_name = "FILE")]
    tracer: Option<PathBuf>,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let filters = self.filters()?;
        let tracer = match self.tracer {
            Some(tracer) => std::path::absolute(tracer)?,
            None => cargo::build_release()?.join("tracer"),
        };
        let mut tests = cargo::command();
        tests.args(["test", "--workspace", "--locked", "--test=kernel", "--", "--ignored"]);
        tests.args(["--test-threads=1", "--nocapture"]).args(filters);
        // Under `CI=true` a test that this machine cannot run fails, and is not skipped.
        tests.env("CI", "true").env("TRACER_TEST_BINARY", tracer);
        tests.env("TRACER_TEST_PLANTED", self.names.join(" "));
        tests.envs(self.light.then_some(("TRACER_TEST_LIGHT", "1")));
        tests.envs(self.no_timing.then_some(("TRACER_TEST_NO_TIMING", "1")));
        cargo::run(&mut tests)
    }

    /// The arguments that choose the tests.
    fn filters(&self) -> Result<Vec<String>> {
        let filters: &[&str] = match (self.planted, self.names.is_empty()) {
            _ if self.store => &["score::store"],
            (true, true) => &["score::live", "verify::outsiders"],
            (true, false) => &["score::live"],
            (false, true) => &["score::live", "verify::", "paths::the_largest_step"],
            (false, false) => {
                let known = crate::run::target_names()?;
                let are_known = self.names.iter().all(|name| known.contains(name));
                ensure!(are_known, "the targets are: {}", known.join(", "));
                let tests = self.names.iter().map(|name| format!("verify::{name}"));
                return Ok(tests.chain(["--exact".into()]).collect());
            }
        };
        Ok(filters.iter().map(|&filter| filter.into()).collect())
    }
}
