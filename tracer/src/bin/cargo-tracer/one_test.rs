//! Records one test, ends it if it is proven never to finish, and says what is wrong with it.

use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Output};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{take_options, tracer};

/// A test that takes this long is told of, with what it has spent the time on.
const SLOW: Duration = Duration::from_millis(400);
/// One that goes on is looked at after this long, and then each time that it has run half as long again.
const FIRST_LOOK: Duration = Duration::from_secs(2);
const LONG: Duration = Duration::from_secs(10);
const OF_CAPTURE: [&str; 4] = ["--backend", "--duration", "--light", "--sample-rate"];

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Test<'a> {
    pub name: &'a str,
    pub binary: &'a OsString,
    pub args: Vec<OsString>,
    pub options: &'a [String],
    /// Otherwise its output is ours.
    pub captures: bool,
}

/// The worst is the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Ignored,
    Passed,
    FailedCheck,
    Failed,
}

pub struct Outcome {
    pub verdict: Verdict,
    pub output: String,
    /// Whole lines, and none for a test that is quick and has no fault.
    pub diagnosis: String,
    pub was_interrupted: bool,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ignored => "ignored",
            Self::Passed => "ok",
            Self::FailedCheck | Self::Failed => "FAILED",
        })
    }
}

/// Ctrl-C reaches the tests and their tracers too. We stay, to say where those had got to.
fn survive_interrupts() {
    extern "C" fn note(_: i32) {
        IS_INTERRUPTED.store(true, Ordering::Relaxed);
    }
    // SAFETY: the handler only stores to an atomic.
    let _ = unsafe { signal(Signal::SIGINT, SigHandler::Handler(note)) };
}

fn report(recording: &Path, options: &[String]) -> Result<(Value, Output)> {
    let mut command = Command::new(tracer()?);
    let output = command
        .args(["report", "--json", "--from"])
        .arg(recording)
        .args(options)
        .output()
        .context("cannot run the tracer")?;
    Ok((serde_json::from_slice(&output.stdout).unwrap_or_default(), output))
}

fn list<'a>(report: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    report[key].as_array().into_iter().flatten()
}

fn is_proven_stuck(report: &Value) -> bool {
    let is_cycle = |it: &Value| {
        (it["kind"] == "deadlock" && it["proven"] != false) || it["kind"] == "task-deadlock"
    };
    // A test may leave a deadlock behind on purpose, and carry on.
    let waits_for_it = |step: &Value| {
        ["lock", "semaphore", "channel", "child"].iter().any(|it| step["doing"] == *it)
    };
    list(report, "findings").any(|it| is_cycle(it) && it["severity"] == "fault")
        && list(report, "critical_path").next().is_some_and(waits_for_it)
}

impl Test<'_> {
    pub fn run(&self) -> Result<Outcome> {
        survive_interrupts();
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let [recording, output] = ["recording", "output"].map(|name| folder.path().join(name));
        let mut of_check = self.options.to_vec();
        let mut record = Command::new(tracer()?);
        record
            .arg("record")
            .args(take_options(&mut of_check, &OF_CAPTURE))
            .args(["-q", "-o"])
            .arg(&recording);
        if self.captures {
            let file = File::create(&output)?;
            record.stdout(file.try_clone()?).stderr(file);
        }
        let child = record
            .arg("--")
            .arg(self.binary)
            .args(&self.args)
            .spawn()
            .context("cannot run the tracer")?;
        let (status, was_stuck) = self.wait(child, &recording, &of_check)?;
        let output = String::from_utf8_lossy(&fs::read(output).unwrap_or_default()).into_owned();
        let (report, check) = report(&recording, &of_check)?;
        let complaints = String::from_utf8_lossy(&check.stderr);
        ensure!(
            report.is_object(),
            "{}",
            if status.success() { complaints.trim_end() } else { output.trim_end() }
        );

        let verdict = match report["status"].as_i64() {
            Some(0) if output.contains("0 passed; 0 failed; 1 ignored") => Verdict::Ignored,
            Some(0) if check.status.success() => Verdict::Passed,
            Some(0) => Verdict::FailedCheck,
            _ => Verdict::Failed,
        };
        let has_ended = report["status"].is_number() && !was_stuck;
        let mut diagnosis = self.describe(
            &report,
            if has_ended { "took" } else { "had not finished after" },
            !has_ended,
        );
        if verdict == Verdict::FailedCheck {
            diagnosis.extend(complaints.lines().map(|line| format!("    {line}\n")));
        }
        // libtest's own heading and summary are of this one test.
        let is_own = |line: &&str| {
            !(line.is_empty()
                || ["running 1 test", "test result: "].iter().any(|it| line.starts_with(it)))
        };
        let output = output.lines().filter(is_own).flat_map(|line| [line, "\n"]).collect();
        Ok(Outcome {
            verdict,
            output,
            diagnosis,
            was_interrupted: IS_INTERRUPTED.load(Ordering::Relaxed),
        })
    }

    /// Also says whether the test had to be ended.
    fn wait(
        &self,
        mut tracer: Child,
        recording: &Path,
        options: &[String],
    ) -> Result<(ExitStatus, bool)> {
        let (began, mut next_look, mut has_told, mut was_stuck) =
            (Instant::now(), FIRST_LOOK, false, false);
        loop {
            if let Some(status) = tracer.try_wait()? {
                return Ok((status, was_stuck));
            }
            std::thread::sleep(Duration::from_millis(5));
            if began.elapsed() < next_look {
                continue;
            }
            let (report, _) = report(recording, options)?;
            next_look = began.elapsed() * 3 / 2;
            if is_proven_stuck(&report) {
                was_stuck = true;
                kill(Pid::from_raw(tracer.id() as i32), Signal::SIGTERM)?;
            } else if began.elapsed() >= LONG && !std::mem::replace(&mut has_told, true) {
                write!(
                    std::io::stderr(),
                    "{}",
                    self.describe(&report, "has been running for", true)
                )?;
            }
        }
    }

    /// Its faults, and if it is slow or `is_notable`, where its time has gone.
    fn describe(&self, report: &Value, verb: &str, is_notable: bool) -> String {
        let took = Duration::from_nanos(report["duration_ns"].as_u64().unwrap_or(0));
        let text = |it: &Value, key: &str| it[key].as_str().unwrap_or_default().to_owned();
        let faults = list(report, "findings")
            .filter(|it| it["severity"] == "fault" && it["symptom_of"].is_null());
        let mut lines: Vec<_> =
            faults.map(|it| format!("[{}] {}", text(it, "kind"), text(it, "message"))).collect();
        if took >= SLOW || is_notable {
            lines.extend(list(report, "answers").take(2).map(|it| text(it, "message")));
        }
        let heading = (!lines.is_empty())
            .then(|| format!("  {} {verb} {:.1} s:\n", self.name, took.as_secs_f64()));
        heading.into_iter().chain(lines.iter().map(|line| format!("    {line}\n"))).collect()
    }
}
