//! The score: a plain report must name each planted fault first, with its function, and find
//! nothing in its healthy twin.
//!
//! A program that waits for a CPU may not get to show its fault, or show another. So `cargo xtask
//! test` scores the rules on stored recordings, and `cargo xtask verify` on live runs.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{
    Build, Folder, Json, Recording, Report, Run, Running, Tracer, Value, planted, planted_built,
    workspace,
};

const NEIGHBOURS_FOR_EACH_CPU: usize = 4;
/// A program that spins makes calls as fast as the machine can. Past this size, only its start is stored.
const MAX_WHOLE_BYTES: usize = 240 << 10;

/// It takes every call to show these faults, so a light trace is not scored on them.
const SHOWN_BY_CALLS: [&str; 2] = ["panic", "connection-leak"];

fn is_light() -> bool {
    std::env::var_os("TRACER_TEST_LIGHT").is_some()
}

/// The tracer in the mode that `cargo xtask verify` was asked for.
pub fn tracer() -> Tracer {
    Tracer::new(if is_light() { "--light" } else { "" })
}

/// One run of a program of `planted`.
struct Case<'a> {
    program: &'a str,
    /// The kind of its fault and the function to blame. A healthy twin has none.
    fault: Option<(&'a str, &'a str)>,
}

impl Case<'_> {
    fn args(&self) -> Vec<&str> {
        [self.program].into_iter().chain(self.fault.is_none().then_some("healthy")).collect()
    }

    /// The name of its stored recording.
    fn name(&self) -> String {
        self.args().join("-")
    }

    /// Where the fault is outside the program, these processes make it until they are dropped.
    fn neighbours(&self) -> Vec<Running> {
        let Some(("cpu-starved", _)) = self.fault else { return Vec::new() };
        let count = NEIGHBOURS_FOR_EACH_CPU * std::thread::available_parallelism().unwrap().get();
        (0..count).map(|_| Running::start(Command::new(planted()).arg("neighbour"))).collect()
    }

    fn live_report(&self, program: &Path) -> Report {
        let _neighbours = self.neighbours();
        let subject = [program.to_str().unwrap()].into_iter().chain(self.args());
        Report::unfiltered(tracer().run(&["report", "--json"], subject))
    }

    fn judge(&self, report: &Report) -> Result<(), String> {
        self.judge_by(report, blames)
    }

    fn judge_by(&self, report: &Report, blames: fn(&Value, &str) -> bool) -> Result<(), String> {
        let first = report.json["findings"].list().first();
        let is_right = match (self.fault, first) {
            (Some((kind, function)), Some(first)) => {
                first["kind"] == kind && blames(first, function)
            }
            (None, None) => true,
            _ => false,
        };
        if is_right {
            return Ok(());
        }
        let found = first.map_or("nothing", |first| first["message"].text());
        Err(format!("{}: {:?} {found}", self.name(), report.kinds_of_finding()))
    }
}

/// The function must be in the message, or be the innermost of the program's own on the stack.
fn blames(finding: &Value, function: &str) -> bool {
    let frames = finding["stack"].as_array().into_iter().flatten();
    let mut functions = frames.filter_map(|frame| frame["function"].as_str());
    finding["message"].text().contains(function)
        || functions.find(|name| name.contains("planted")).is_some_and(|it| it.contains(function))
}

/// Tries each program and its twin, or only those that `cargo xtask verify` was asked for.
fn score(try_case: impl Fn(&Case<'_>) -> Result<(), String>) {
    let wanted = std::env::var("TRACER_TEST_PLANTED").unwrap_or_default();
    let mut verdicts = Vec::new();
    for line in Run::of(&mut Command::new(planted())).stdout.lines() {
        let [program, kind, function] = line.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let is_wanted = wanted.is_empty() || wanted.split(' ').any(|name| name == program);
        if is_wanted && !(is_light() && SHOWN_BY_CALLS.contains(&kind)) {
            let cases = [Some((kind, function)), None].map(|fault| Case { program, fault });
            verdicts.push(cases.each_ref().map(&try_case));
        }
    }
    let all = verdicts.len();
    let [named, clean] = [0, 1].map(|side| verdicts.iter().filter(|it| it[side].is_ok()).count());
    println!("{named} of {all} faults named first, and nothing found in {clean} of {all} twins");
    let wrong: Vec<_> = verdicts.into_iter().flatten().filter_map(Result::err).collect();
    assert!(all > 0 && wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn each_stored_fault_is_named_first_and_its_twin_is_clean() {
    score(|case| case.judge(&Recording::stored(&case.name()).report("")));
}

#[test]
#[ignore = "cargo xtask verify runs it"]
fn live() {
    require!(ebpf);
    score(|case| case.judge(&case.live_report(&planted())));
}

/// With no symbols there is no function to name, so this asks only for the kind.
#[test]
#[ignore = "cargo xtask verify runs it"]
fn live_as_shipped() {
    require!(ebpf);
    let program = planted_built(Build::Shipped);
    score(|case| case.judge_by(&case.live_report(&program), |_, _| true));
}

/// A recording replaces the stored one only if the rules get it right.
#[test]
#[ignore = "cargo xtask verify --store runs it"]
fn store() {
    require!(ebpf);
    // Redaction leaves paths, so the program runs from a folder whose name says nothing.
    let folder = Folder::new();
    assert!(folder.command("cp -t .").arg(planted()).status().unwrap().success());
    score(|case| {
        let recording = shortened(record_in(&folder, case), case);
        let expanded = String::from_utf8_lossy(&recording.expanded()).into_owned();
        for private in [workspace().to_str().unwrap(), "/home/", "/root/", ".cargo", ".rustup"] {
            assert!(!expanded.contains(private), "{} holds {private}", case.name());
        }
        let report = recording.report("");
        assert_eq!(report.json["complete"], true, "{}", case.name());
        case.judge(&report)?;
        fs::write(Recording::stored_path(&case.name()), recording.0).unwrap();
        Ok(())
    });
}

fn record_in(folder: &Folder, case: &Case<'_>) -> Recording {
    let _neighbours = case.neighbours();
    let path = folder.path().join("recording");
    let mut command = tracer().command(&["record", "--redact"], &path);
    // cargo sets `LD_LIBRARY_PATH`, whose folders the loader would be seen to search.
    Run::of(command.env_clear().current_dir(folder.path()).arg("./planted").args(case.args()));
    let recording = Recording(fs::read(&path).unwrap());
    fs::remove_file(path).unwrap();
    recording
}

/// As many eighths of a long recording as it takes to show its fault, and at least two.
fn shortened(whole: Recording, case: &Case<'_>) -> Recording {
    if case.fault.is_none() || whole.0.len() <= MAX_WHOLE_BYTES {
        return whole;
    }
    let duration = whole.report("").json["duration_ns"].int();
    let start = |eighths: u64| {
        let tracer = Tracer::new(&format!("--until {}ns", duration * eighths / 8));
        Recording(tracer.replay(&["record"], &whole.0).output)
    };
    (2..8).map(start).find(|start| case.judge(&start.report("")).is_ok()).unwrap_or(whole)
}
