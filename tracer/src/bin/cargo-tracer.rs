//! `cargo tracer`: builds the package so that its stacks have lines, and traces it.
//!
//! It is `cargo run --release` with the tracer as Cargo's runner. All settings are given on the
//! command line and the build has a folder of its own, so the package and its usual cache stay as they are.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::{Value, json};

const SYMBOLS: &str = "-Csymbol-mangling-version=v0";
const EVERY_TARGET: &str = "target.'cfg(all())'";

/// Build this package for release, with line tables and v0 symbols, and trace it
#[derive(Parser)]
#[command(
    bin_name = "cargo tracer",
    version,
    after_help = "Example: cargo tracer --bin svc export -o cpu.svg -- --port 8080"
)]
struct Options {
    /// The package to run
    #[arg(short, long, value_name = "SPEC")]
    package: Option<String>,
    /// The binary to run
    #[arg(long, value_name = "NAME", conflicts_with = "example")]
    bin: Option<String>,
    /// The example to run
    #[arg(long, value_name = "NAME")]
    example: Option<String>,
    /// The features to turn on
    #[arg(short = 'F', long, value_name = "LIST")]
    features: Vec<String>,
    /// Turn the default features off
    #[arg(long)]
    no_default_features: bool,
    /// The profile to build with
    #[arg(long, value_name = "NAME", default_value = "release")]
    profile: String,
    /// The same as --profile release, which is the default
    #[arg(short, long, conflicts_with = "profile")]
    release: bool,
    /// The package's Cargo.toml
    #[arg(long, value_name = "PATH")]
    manifest_path: Option<String>,
    /// What the tracer is to do, with its options [default: report]. The program's arguments follow `--`
    #[arg(value_name = "VERB", trailing_var_arg = true, allow_hyphen_values = true)]
    verb: Vec<String>,
}

fn main() -> ExitCode {
    // Cargo passes the subcommand's name first.
    let mut words: Vec<_> = std::env::args_os().collect();
    if words.get(1).is_some_and(|word| word == "tracer") {
        words.remove(1);
    }
    let arguments =
        words.iter().position(|word| word == "--").map_or(Vec::new(), |at| words.split_off(at));
    let error = match command(&Options::parse_from(words), arguments) {
        Ok(mut cargo) => anyhow::Error::new(cargo.exec()).context("cannot run cargo"),
        Err(error) => error,
    };
    eprintln!("cargo tracer: {error:#}");
    ExitCode::FAILURE
}

fn command(options: &Options, arguments: Vec<OsString>) -> Result<Command> {
    let tracer = std::env::current_exe()?.with_file_name("tracer");
    ensure!(tracer.exists(), "{} is missing; install it beside cargo-tracer", tracer.display());
    let mut runner = vec![tracer.to_string_lossy().into_owned()];
    if options.verb.first().is_none_or(|word| word.starts_with('-')) {
        runner.push("report".into());
    }
    runner.extend(options.verb.iter().cloned().chain(["--".into()]));

    let profile = &options.profile;
    let mut run = cargo("run", options);
    run.args(["--profile", profile, "--target-dir"]).arg(target_dir(options)?.join("tracer"));
    // JSON's strings and arrays are TOML's too. `limited` keeps each function's path, unlike `line-tables-only`.
    run.args(["--config", &format!("{EVERY_TARGET}.runner={}", json!(runner))]);
    run.args(["--config", &format!("profile.{profile}.debug='limited'")]);
    run.args(["--config", &format!("profile.{profile}.strip='none'")]);
    add_rustc_flag(&mut run);
    for (flag, value) in
        [("--package", &options.package), ("--bin", &options.bin), ("--example", &options.example)]
    {
        run.args(value.iter().flat_map(|value| [flag, value]));
    }
    run.args(options.features.iter().flat_map(|features| ["--features", features]));
    run.args(options.no_default_features.then_some("--no-default-features")).args(arguments);
    Ok(run)
}

/// Cargo takes its flags from only one of several places, so ours must join those that are in force.
/// A target's would displace the package's `build.rustflags`, which it may need in order to compile.
fn add_rustc_flag(cargo: &mut Command) {
    for (variable, separator) in [("CARGO_ENCODED_RUSTFLAGS", "\x1f"), ("RUSTFLAGS", " ")] {
        if let Some(mut flags) = std::env::var_os(variable) {
            flags.extend([
                if flags.is_empty() { "" } else { separator }.as_ref(),
                std::ffi::OsStr::new(SYMBOLS),
            ]);
            cargo.env(variable, flags);
            return;
        }
    }
    cargo.args(["--config", &format!("build.rustflags=['{SYMBOLS}']")]);
}

fn cargo(subcommand: &str, options: &Options) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo
        .arg(subcommand)
        .args(options.manifest_path.iter().flat_map(|path| ["--manifest-path", path]));
    cargo
}

fn target_dir(options: &Options) -> Result<PathBuf> {
    let mut metadata = cargo("metadata", options);
    let output = metadata
        .args(["--no-deps", "--format-version=1"])
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(
        output.status.success(),
        "there is no package to build; run this in one, or give --manifest-path"
    );
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    metadata["target_directory"]
        .as_str()
        .map(PathBuf::from)
        .context("cargo names no target directory")
}
