//! Other libcs, allocators and runtimes. Each program says `ready`, and rests until its input ends.

mod managed;
mod native;
mod witness;

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::process::{freeze, only_child, send, states};
use crate::support::{Json, Report, Run, Running, Tracer, Value, backends, eventually};
use witness::Witness;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Launched,
    Attached,
}

fn words<const N: usize>(words: [&dyn AsRef<std::ffi::OsStr>; N]) -> Vec<OsString> {
    words.map(|word| word.as_ref().to_owned()).into()
}

/// What the program says before it is ready.
fn until_ready(running: &mut Running) -> String {
    let lines = std::iter::repeat_with(|| running.line_with(""));
    lines.take_while(|line| line != "ready").collect::<Vec<_>>().join("\n")
}

fn maps(pid: u32) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/maps")).unwrap()
}

/// Waits until every thread sleeps, and the memory is as it was a moment ago.
fn until_at_rest(pid: u32) {
    let (mut before, mut calm) = (Vec::new(), 0);
    eventually("the program to rest", || {
        let now = maps(pid);
        let is_calm = states(pid).chars().all(|state| state == 'S') && now == before;
        (before, calm) = (now, if is_calm { calm + 1 } else { 0 });
        (calm == 20).then_some(())
    });
}

/// Reports on the program both ways with each backend, checks that no region has a false role,
/// and hands each report on.
fn each_report(program: &[OsString], check: impl Fn(&Report, Way)) {
    for backend in backends() {
        let tracer = Tracer::new(&format!("--backend {backend}"));
        for way in [Way::Launched, Way::Attached] {
            eprintln!("{way:?}, with {backend}");
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut reporter = tracer.command(&["report", "--json"], file.path());
            let mut alone = Command::new(&program[0]);
            let mut running = Running::start(match way {
                Way::Launched => reporter.arg("--").args(program),
                Way::Attached => alone.args(&program[1..]).env("TRUTH", "1"),
            });
            let stdout = until_ready(&mut running);
            let pid = if way == Way::Launched { only_child(running.pid()) } else { running.pid() };
            until_at_rest(pid);
            // A runtime's timers may stir it again, and the witness must see what the report does.
            let witness = if way == Way::Launched {
                freeze(pid);
                let witness = Witness::of(pid);
                send(pid, Signal::SIGKILL);
                running.wait();
                witness
            } else {
                reporter.args(["--duration", "300ms", "-p", &pid.to_string()]);
                eventually("its memory to stay as it is", || {
                    let (before, witness) = (maps(pid), Witness::of(pid));
                    assert!(reporter.status().unwrap().success());
                    (maps(pid) == before).then_some(witness)
                })
            };
            let report = Report::of(Run { stdout, ..Run::that_wrote(file.path()) });
            witness.bears_out_all(&report);
            check(&report, way);
        }
    }
}

fn role_at(report: &Report, addr: &Value) -> String {
    let mut regions = report.json["regions"].list().iter();
    let region =
        regions.find(|region| region["current"] == true && region.range("").contains(&addr.int()));
    region.unwrap_or_else(|| panic!("nothing is at {addr}"))["role"].text().into()
}

fn thread<'a>(report: &'a Report, tid: &Value) -> &'a Value {
    report.json["threads"].list().iter().find(|thread| thread["tid"] == *tid).unwrap()
}

fn count(report: &Report, list: &str, role: &str) -> usize {
    report.json[list].list().iter().filter(|entry| entry["role"] == role).count()
}
