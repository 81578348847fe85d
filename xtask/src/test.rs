//! `cargo xtask test`: every test, and then a list of those that this machine could not run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, iter};

use anyhow::Result;
use clap::Args;

use crate::cargo;

/// The targets and fixtures are programs with no tests inside, so their binaries are left out.
const UNIT_TESTS: &[&str] = &["--lib", "--bin", "xtask"];
const INTEGRATION_TESTS: &[&str] = &["--test", "*"];
const DOC_TESTS: &[&str] = &["--doc"];

/// How the options begin with which `cargo test` is told which test binaries to build.
const SELECTING_OPTIONS: [&str; 7] =
    ["--lib", "--bin", "--test", "--doc", "--example", "--bench", "--all-targets"];

#[derive(Args)]
pub struct Test {
    /// Passed on to `cargo test`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

impl Test {
    pub fn run(self) -> Result<()> {
        fs::create_dir_all(cargo::target_dir())?;
        let skips = cargo::target_dir().join(format!("skipped-{}", process::id()));
        File::create(&skips)?;
        let outcome = self.run_each_group(&skips);
        print!("{}", describe_skips(&fs::read_to_string(&skips)?));
        fs::remove_file(skips)?;
        outcome
    }

    /// Each test that is skipped adds a line to the file `skips`.
    fn run_each_group(&self, skips: &Path) -> Result<()> {
        // clap takes a leading `--` for its own, but what follows it is meant for the test binaries.
        let has_leading_dashes = env::args().nth(2).as_deref() == Some("--");
        let mut args: Vec<&str> = self.args.iter().map(String::as_str).collect();
        if has_leading_dashes {
            args.insert(0, "--");
        }
        let goes_on_after_failure = args.contains(&"--no-fail-fast");
        let mut outcome = Ok(());
        for group in groups(&args) {
            let mut cargo = cargo::command();
            cargo.args(["test", "--workspace", "--locked"]).args(group);
            if group == UNIT_TESTS || args.contains(&"--lib") {
                cargo.args(without_optimisation()?);
            }
            cargo.args(&args);
            cargo.env("TRACER_TEST_SKIPS", skips);
            put_python_on_path(&mut cargo)?;
            outcome = outcome.and(cargo::run(&mut cargo));
            if outcome.is_err() && !goes_on_after_failure {
                break;
            }
        }
        outcome
    }
}

/// The dev profile optimises the tracer's crates so that it keeps up with real programs. Unit tests
/// trace nothing, and compile much faster without that.
fn without_optimisation() -> Result<Vec<String>> {
    let manifest = fs::read_to_string(cargo::workspace().join("Cargo.toml"))?;
    let crates = manifest.lines().filter_map(|line| line.strip_suffix(".opt-level = 1"));
    let own = crates.filter(|name| name.starts_with("tracer"));
    Ok(own.map(|name| format!("--config=profile.dev.package.{name}.opt-level=0")).collect())
}

/// The options for each run of `cargo test`. If the user has chosen what to build, we add none.
fn groups(args: &[&str]) -> Vec<&'static [&'static str]> {
    let mut for_cargo = args.iter().take_while(|arg| **arg != "--");
    if for_cargo.any(|arg| SELECTING_OPTIONS.iter().any(|option| arg.starts_with(option))) {
        vec![&[]]
    } else if args.contains(&"--no-run") {
        // cargo refuses to build doc tests without running them.
        vec![UNIT_TESTS, INTEGRATION_TESTS]
    } else {
        vec![UNIT_TESTS, INTEGRATION_TESTS, DOC_TESTS]
    }
}

/// `.ci/install-test-tools` puts Perfetto's schema in a Python environment of its own.
fn put_python_on_path(cargo: &mut Command) -> Result<()> {
    let python: PathBuf = cargo::target_dir().join("python/bin");
    let path = env::var_os("PATH").unwrap_or_default();
    cargo.env("PATH", env::join_paths(iter::once(python).chain(env::split_paths(&path)))?);
    Ok(())
}

/// Each line of `skips` has a test's name, a tab, and the reason.
fn describe_skips(skips: &str) -> String {
    let mut by_reason: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (test, reason) in skips.lines().filter_map(|line| line.split_once('\t')) {
        by_reason.entry(reason).or_default().insert(test);
    }
    if by_reason.is_empty() {
        return "No test was skipped.\n".into();
    }
    let mut text = String::new();
    for (reason, tests) in &by_reason {
        let _ = writeln!(text, "Skipped, as {reason}:");
        for test in tests {
            let _ = writeln!(text, "    {test}");
        }
    }
    if by_reason.keys().any(|reason| reason.contains("root")) {
        text.push_str("\nTo run the tests that need root, run this command again as root.");
    }
    text + "\nOn Debian, this installs all that the tests need:\n    .ci/install-test-tools\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skips_are_listed_once_under_their_reason() {
        let text = describe_skips("b\tgo is missing\na\tgo is missing\nb\tgo is missing\n");
        assert!(text.starts_with("Skipped, as go is missing:\n    a\n    b\n\n"), "{text}");
        assert!(text.ends_with(".ci/install-test-tools\n") && !text.contains("root"), "{text}");
        assert!(describe_skips("a\teBPF needs root\n").contains("again as root"));
        assert_eq!(describe_skips(""), "No test was skipped.\n");
    }

    #[test]
    fn only_options_for_cargo_choose_what_is_built() {
        assert_eq!(groups(&["--test", "kernel"]), [[""; 0]]);
        assert_eq!(groups(&["--", "--test-threads=1"]), groups(&[]));
    }
}
