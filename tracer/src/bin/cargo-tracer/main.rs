//! `cargo tracer`: builds the package so that its stacks have lines, and traces it.
//!
//! It is `cargo run`, `test`, `bench` or `nextest` with the tracer as Cargo's runner. All settings are given on the
//! command line and the build has a folder of its own, so the package and its usual cache stay as they are.

mod harness;
mod one_test;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::{Value, json};

const SYMBOLS: &str = "-Csymbol-mangling-version=v0";
/// Cargo gives this to us first when we are its runner of tests. Then come the tracer's options, `--` and the binary.
const AS_RUNNER: &str = "--as-runner-of-tests";
const CARGO_VERBS: [&str; 4] = ["run", "test", "bench", "nextest"];
/// Among the arguments of one of those, these are the tracer's.
const OPTIONS_WITH_VALUES: [&str; 8] = [
    "--allow",
    "--backend",
    "--baseline",
    "--budget",
    "--duration",
    "--fail-on",
    "--only",
    "--sample-rate",
];
const FLAGS: [&str; 1] = ["--light"];
const EVERY_TARGET: &str = "target.'cfg(all())'";

/// Build this package for release, with line tables and v0 symbols, and trace it
#[derive(Parser)]
#[command(
    bin_name = "cargo tracer",
    version,
    after_help = "Examples:\n  cargo tracer --bin svc export -o cpu.svg -- --port 8080\n  cargo tracer test --fail-on any --budget cpu=2s parser"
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
    /// The profile to build with [default: release, or for a verb of cargo's, its own]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// The same as --profile release
    #[arg(short, long, conflicts_with = "profile")]
    release: bool,
    /// The package's Cargo.toml
    #[arg(long, value_name = "PATH")]
    manifest_path: Option<String>,
    /// What the tracer is to do, with its options [default: report]; or run, test, bench or nextest, with cargo's
    /// options and those of a check. The program's arguments follow `--`
    #[arg(value_name = "VERB", trailing_var_arg = true, allow_hyphen_values = true)]
    verb: Vec<String>,
}

fn main() -> ExitCode {
    // Cargo passes the subcommand's name first.
    let mut words: Vec<_> = std::env::args_os().collect();
    if words.get(1).is_some_and(|word| word == AS_RUNNER) {
        return harness::run(words.split_off(2)).unwrap_or_else(fail);
    }
    if words.get(1).is_some_and(|word| word == "tracer") {
        words.remove(1);
    }
    let arguments =
        words.iter().position(|word| word == "--").map_or(Vec::new(), |at| words.split_off(at));
    fail(match command(&Options::parse_from(words), arguments) {
        Ok(mut cargo) => anyhow::Error::new(cargo.exec()).context("cannot run cargo"),
        Err(error) => error,
    })
}

fn fail(error: anyhow::Error) -> ExitCode {
    eprintln!("cargo tracer: {error:#}");
    ExitCode::FAILURE
}

fn tracer() -> Result<PathBuf> {
    let tracer = std::env::current_exe()?.with_file_name("tracer");
    ensure!(tracer.exists(), "{} is missing; install it beside cargo-tracer", tracer.display());
    Ok(tracer)
}

/// Takes the options that are `wanted` out of `words`, with their values.
fn take_options(words: &mut Vec<String>, wanted: &[&str]) -> Vec<String> {
    let mut is_value = false;
    let is_taken = |word: &mut String| {
        let is_wanted = wanted.contains(&word.split('=').next().unwrap_or_default());
        std::mem::replace(&mut is_value, is_wanted && OPTIONS_WITH_VALUES.contains(&word.as_str()))
            || is_wanted
    };
    words.extract_if(.., is_taken).collect()
}

/// Cargo's verb with its own arguments, and the runner's command line.
fn verb_and_runner(words: &[String]) -> Result<(Vec<String>, Vec<String>)> {
    let path = |path: PathBuf| path.to_string_lossy().into_owned();
    let mut words = words.to_vec();
    let (mut for_cargo, mut runner) = match words.first().map(String::as_str) {
        Some(verb) if CARGO_VERBS.contains(&verb) => {
            let runner = match verb {
                "test" | "nextest" => vec![path(std::env::current_exe()?), AS_RUNNER.into()],
                _ => vec![path(tracer()?), "report".into()],
            };
            let options = take_options(&mut words, &[&OPTIONS_WITH_VALUES[..], &FLAGS].concat());
            (words, [runner, options].concat())
        }
        verb => {
            let report = verb.is_none_or(|word| word.starts_with('-')).then(|| "report".into());
            (vec!["run".into()], [path(tracer()?)].into_iter().chain(report).chain(words).collect())
        }
    };
    if for_cargo[0] == "nextest" && for_cargo.get(1).is_none_or(|word| word != "run") {
        for_cargo.insert(1, "run".into());
    }
    runner.push("--".into());
    Ok((for_cargo, runner))
}

fn command(options: &Options, arguments: Vec<OsString>) -> Result<Command> {
    let (verb, runner) = verb_and_runner(&options.verb)?;
    let is_cargos = options.verb.first() == verb.first();
    let profile =
        options.profile.as_deref().or((options.release || !is_cargos).then_some("release"));
    let mut run = cargo(&verb, options);
    let profile_flag = if verb[0] == "nextest" { "--cargo-profile" } else { "--profile" };
    run.args(profile.into_iter().flat_map(|profile| [profile_flag, profile]));
    if !verb.iter().any(|word| word.starts_with("--target-dir")) {
        run.arg("--target-dir").arg(target_dir(options, &verb)?.join("tracer"));
    }
    // JSON's strings and arrays are TOML's too. `limited` keeps each function's path, unlike `line-tables-only`.
    run.args(["--config", &format!("{EVERY_TARGET}.runner={}", json!(runner))]);
    for profile in ["release"].into_iter().chain(profile.filter(|&it| it != "release")) {
        run.args(["--config", &format!("profile.{profile}.debug='limited'")]);
        run.args(["--config", &format!("profile.{profile}.strip='none'")]);
    }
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

fn cargo(verb: &[String], options: &Options) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(verb).args(options.manifest_path.iter().flat_map(|path| ["--manifest-path", path]));
    cargo
}

/// `verb` may name the manifest among its own arguments.
fn target_dir(options: &Options, verb: &[String]) -> Result<PathBuf> {
    let mut metadata = cargo(&["metadata".into()], options);
    if let Some(at) = verb.iter().position(|word| word.starts_with("--manifest-path")) {
        metadata.args(verb[at..].iter().take(if verb[at].contains('=') { 1 } else { 2 }));
    }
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
