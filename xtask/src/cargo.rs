//! Running cargo and finding what it built.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

pub fn command() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace());
    cargo
}

pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed: {status}");
    Ok(())
}

/// Runs it, and returns its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Builds the tracer and the targets, and returns the folder that holds them.
pub fn build_release() -> Result<PathBuf> {
    run(command().args([
        "build",
        "--release",
        "--locked",
        "--package",
        "tracer",
        "--package",
        "targets",
    ]))?;
    Ok(target_dir().join("release"))
}

/// Builds every target in release, and returns the folder that holds them.
pub fn build_targets() -> Result<PathBuf> {
    run(command().args(["build", "--locked", "--release", "--package", "targets"]))?;
    Ok(target_dir().join("release"))
}

/// Builds the tracer in the dev profile, and returns its path.
///
/// This is the very binary that the tests run, so they need not build it again. For that, each
/// dependency must have the features that it has under `cargo test --workspace`. `--workspace` adds
/// those that other members ask for, and `--examples` those that dev-dependencies ask for.
pub fn build_dev_tracer() -> Result<PathBuf> {
    run(command().args(["build", "--locked", "--workspace", "--examples", "--bin", "tracer"]))?;
    Ok(target_dir().join("debug/tracer"))
}

/// Builds one target in release, as the tests do, and returns its path.
pub fn build_target(name: &str) -> Result<PathBuf> {
    let mut cargo = command();
    cargo.args(["build", "--locked", "--release", "--package", "targets", "--bin", name]);
    let feature = ["axum", "tokio"].into_iter().find(|feature| name.starts_with(feature));
    cargo.args(["--no-default-features", "--features", feature.unwrap_or_default()]);
    run(&mut cargo)?;
    Ok(target_dir().join("release").join(name))
}
