//! The score on faults from public bug reports, which were restaged with no sight of the rules.
//!
//! A report's lead is its first fault, or with none, its first answer. `FIELD_BATCHES` and `FIELD_MODES` choose
//! what is tried.

use std::path::PathBuf;
use std::process::Command;

use crate::support::{Json, Report, Run, Running, Tracer, Value, built, workspace};

/// Each has a name, a profile, and the tracer's options.
const MODES: [(&str, &str, &str); 5] = [
    ("lines", "lines", ""),
    ("plain", "release", ""),
    ("shipped", "shipped", ""),
    ("light", "lines", "--light"),
    ("attached", "lines", ""),
];

/// The kinds of finding, and the steps or topics of an answer, that name each cause.
fn names_of(cause: &str) -> &'static str {
    match cause {
        "Computing" => "long-poll false-sharing page-faults cpu kernel",
        "BusyWaiting" => "spinning cpu",
        "TooManyCalls" => "small-io call-flood thread-churn spinning kernel file child",
        "Sleeping" => "blocking-in-async long-hold sleep timer",
        "SlowWait" => "slow-peer delayed-ack socket file file-lock pipe child",
        "Contention" => "contention long-hold pool-exhausted oversubscription lock semaphore",
        "BlockedExecutor" => "blocking-in-async long-poll",
        "Deadlock" => "deadlock task-deadlock hang stuck pool-exhausted",
        "EndlessWait" => {
            "stuck hang forked-runtime deadlock task-deadlock pool-exhausted socket pipe child channel semaphore lock"
        }
        "MemoryLeak" => "memory-growth task-leak connection-leak",
        "MemoryBloat" => "memory-retained unused-capacity memory-growth memory",
        "HandleLeak" => "descriptor-leak thread-leak task-leak connection-leak zombie-leak",
        _ => panic!("there is no cause {cause}"),
    }
}

fn build(batch: &str, profile: &str) -> PathBuf {
    let (mut cargo, folder) = (Command::new(env!("CARGO")), built().join("field"));
    cargo.current_dir(workspace().join("targets/fixtures/field"));
    let run = Run::of(
        cargo
            .args(["build", "--locked", "--bin", batch, "--profile", profile, "--target-dir"])
            .arg(&folder),
    );
    assert!(run.status.success(), "{}", run.stderr);
    folder.join(profile).join(batch)
}

fn report(mode: &str, options: &str, binary: &str, program: &str) -> Report {
    let run =
        |subject: &[&str]| Report::of(Tracer::ebpf(options).run(&["report", "--json"], subject));
    if mode != "attached" {
        return run(&["--duration", "3s", "--", binary, program]);
    }
    let running = Running::start(Command::new(binary).arg(program));
    std::thread::sleep(std::time::Duration::from_millis(300));
    run(&["--duration", "2500ms", "-p", &running.pid().to_string()])
}

/// The lead, if it is wrong. `places` has what may stand for the user's function, or nothing if none is asked for.
fn judge(report: &Report, cause: &str, places: &[String]) -> Result<(), String> {
    let fault = report.json["findings"].list().iter().find(|it| it["severity"] == "fault");
    let lead = fault.unwrap_or(&report.json["answers"][0]);
    let name = ["kind", "doing", "about"]
        .into_iter()
        .find_map(|key| lead[key].as_str())
        .unwrap_or_default();
    let told = ["message", "evidence", "stack"].map(|key| Value::to_string(&lead[key])).concat();
    let is_right = match cause {
        "Healthy" => fault.is_none(),
        _ => {
            names_of(cause).split(' ').any(|it| it == name)
                && (places.is_empty() || places.iter().any(|it| told.contains(it)))
        }
    };
    if is_right { Ok(()) } else { Err(format!("{cause}: [{name}] {}", lead["message"])) }
}

#[test]
#[ignore = "it takes half an hour, and measures rather than checks"]
fn score() {
    require!(ebpf);
    let chosen = |variable, name: &str| {
        std::env::var(variable).map_or(true, |it| it.split(',').any(|it| it == name))
    };
    for batch in
        ["first", "second", "third", "fourth"].into_iter().filter(|it| chosen("FIELD_BATCHES", it))
    {
        for (mode, profile, options) in MODES.into_iter().filter(|it| chosen("FIELD_MODES", it.0)) {
            let (binary, mut tallies) = (build(batch, profile), [(0, 0); 2]);
            for line in Run::of(&mut Command::new(&binary)).stdout.lines() {
                let [program, cause, functions] = line.split(' ').collect::<Vec<_>>()[..] else {
                    panic!("{line}")
                };
                let file = [format!("{batch}::{program}::"), format!("{batch}/{program}.rs")];
                let places: Vec<_> = functions
                    .split(',')
                    .map(String::from)
                    .chain(file.into_iter().filter(|_| mode == "plain"))
                    .filter(|_| mode != "shipped")
                    .collect();
                let verdict = judge(
                    &report(mode, options, binary.to_str().unwrap(), program),
                    cause,
                    &places,
                );
                let (right, all) = &mut tallies[usize::from(cause == "Healthy")];
                (*right, *all) = (*right + u32::from(verdict.is_ok()), *all + 1);
                verdict.unwrap_or_else(|lead| println!("  {program}, {lead}"));
            }
            let [(named, faults), (clean, healthy)] = tallies;
            println!(
                "{batch}, {mode}: {named} of {faults} causes come first, and {clean} of {healthy} healthy programs have no fault"
            );
            assert!(faults > 0 && healthy > 0);
        }
    }
}
