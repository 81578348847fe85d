//! Runs a binary's tests in a process each, so that each has a trace of its own.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::one_test::{Outcome, Test, Verdict};

/// What libtest exits with if a test fails, and the tracer if a check does.
const FAILED: u8 = 101;
const CHECK_FAILED: u8 = 3;

/// `words` are the tracer's options, `--`, the binary and its arguments.
pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    let at = words.iter().position(|word| word == "--").context("the runner is given no binary")?;
    let options: Vec<_> =
        words[..at].iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let (binary, args) = words[at + 1..].split_first().context("the runner is given no binary")?;
    let has = |flag: &str| args.iter().any(|arg| arg == flag);
    if has("--list") || has("--help") || has("-h") {
        return Err(Command::new(binary).args(args).exec()).context("cannot run the tests");
    }
    // nextest has already chosen one test. Any other harness, and a documentation test, runs as a whole.
    let is_of_nextest = std::env::var_os("NEXTEST").is_some();
    if is_of_nextest || !is_libtest(binary.as_ref())? {
        let chosen =
            args.iter().find(|arg| is_of_nextest && !arg.to_string_lossy().starts_with('-'));
        let name =
            chosen.map(OsString::as_os_str).or(Path::new(binary).file_name()).unwrap_or_default();
        let test = Test {
            name: &name.to_string_lossy(),
            binary,
            args: args.to_vec(),
            options: &options,
            captures: false,
        };
        let outcome = test.run()?;
        eprint!("{}", outcome.diagnosis);
        return Ok(status([outcome.verdict]));
    }
    run_each(binary, args, &options)
}

fn is_libtest(binary: &Path) -> Result<bool> {
    let bytes =
        std::fs::read(binary).with_context(|| format!("cannot read {}", binary.display()))?;
    Ok(!binary.ends_with("rust_out")
        && memchr::memmem::find(&bytes, b"RUST_TEST_THREADS").is_some())
}

fn status(verdicts: impl IntoIterator<Item = Verdict>) -> ExitCode {
    match verdicts.into_iter().max() {
        Some(Verdict::Failed) => FAILED.into(),
        Some(Verdict::FailedCheck) => CHECK_FAILED.into(),
        Some(Verdict::Passed | Verdict::Ignored) | None => ExitCode::SUCCESS,
    }
}

fn list(binary: &OsString, args: &[OsString]) -> Result<Vec<String>> {
    let output =
        Command::new(binary).args(args).arg("--list").output().context("cannot list the tests")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
    Ok(String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .map(String::from)
        .collect())
}

fn test_threads(args: &[OsString]) -> usize {
    let words: Vec<_> =
        args.iter().flat_map(|arg| arg.to_str()).flat_map(|arg| arg.split('=')).collect();
    let given = words
        .array_windows()
        .find(|[flag, _]| *flag == "--test-threads")
        .map(|[_, count]| count.to_string());
    let count = given.or(std::env::var("RUST_TEST_THREADS").ok()).and_then(|it| it.parse().ok());
    count.or(std::thread::available_parallelism().ok()).map_or(1, usize::from)
}

fn run_each(binary: &OsString, args: &[OsString], options: &[String]) -> Result<ExitCode> {
    const PASSED_ON: [&str; 5] =
        ["--ignored", "--include-ignored", "--nocapture", "--no-capture", "--show-output"];
    let (began, names, all) = (Instant::now(), list(binary, args)?, list(binary, &[])?.len());
    println!("\nrunning {} test{}", names.len(), if names.len() == 1 { "" } else { "s" });
    let flags: Vec<_> =
        args.iter().filter(|arg| PASSED_ON.iter().any(|flag| arg == flag)).cloned().collect();
    let shows_output = flags.iter().any(|flag| PASSED_ON[2..].iter().any(|shown| flag == shown));
    let queue = Mutex::new(names.iter());
    let work = || -> Result<Vec<(&String, Outcome)>> {
        let mut outcomes = Vec::new();
        while let Some(name) = queue.lock().ok().and_then(|mut queue| queue.next()) {
            let args = [&["--exact".into(), name.into()], &flags[..]].concat();
            let outcome = Test { name, binary, args, options, captures: true }.run()?;
            let output = if shows_output { outcome.output.as_str() } else { "" };
            print!("{output}test {name} ... {}\n{}", outcome.verdict, outcome.diagnosis);
            let is_last = outcome.was_interrupted;
            outcomes.push((name, outcome));
            if is_last {
                break;
            }
        }
        Ok(outcomes)
    };
    let outcomes = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..test_threads(args)).map(|_| scope.spawn(work)).collect();
        let joined = workers
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        joined.collect::<Result<Vec<_>>>()
    })?;
    let outcomes: Vec<_> = outcomes.into_iter().flatten().collect();
    let failures: Vec<_> =
        outcomes.iter().filter(|(_, it)| it.verdict >= Verdict::FailedCheck).collect();
    for (name, outcome) in
        failures.iter().filter(|(_, it)| it.verdict == Verdict::Failed && !shows_output)
    {
        println!("\n---- {name} stdout ----\n{}", outcome.output.trim());
    }
    if !failures.is_empty() {
        println!("\nfailures:");
        failures.iter().for_each(|(name, _)| println!("    {name}"));
    }
    let count = |verdict| outcomes.iter().filter(|(_, it)| it.verdict == verdict).count();
    println!(
        "\ntest result: {}. {} passed; {} failed; {} ignored; 0 measured; {} filtered out; finished in {:.2}s\n",
        if failures.is_empty() { "ok" } else { "FAILED" },
        count(Verdict::Passed),
        failures.len(),
        count(Verdict::Ignored),
        all.saturating_sub(names.len()),
        began.elapsed().as_secs_f64()
    );
    Ok(status(outcomes.iter().map(|(_, it)| it.verdict)))
}
