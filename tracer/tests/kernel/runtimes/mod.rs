//! Other libcs, allocators and runtimes. Each program says `ready`, and rests until its input ends.

mod managed;
mod native;
mod snapshot;
mod witness;

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::process::{freeze, only_child, send, states, status};
use crate::support::{Json, Report, Run, Running, Tracer, Value, backends, eventually};
use snapshot::Snapshot;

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

/// The kernel shows a thread's alt-stack to no other process, but it does describe it in each signal
/// frame. Go handles SIGURG on its alt-stacks, and takes no notice of one that it did not send.
fn leave_a_signal_frame_on_each_thread(pid: u32) {
    let handled = u64::from_str_radix(&status(pid, "SigCgt:"), 16).unwrap();
    if handled & (1 << (libc::SIGURG - 1)) == 0 {
        return;
    }
    until_at_rest(pid);
    for task in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
        let tid: u32 = task.unwrap().file_name().to_str().unwrap().parse().unwrap();
        // SAFETY: tgkill takes only numbers, and reaches only a thread of the test's own process `pid`.
        assert_eq!(unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, libc::SIGURG) }, 0);
    }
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
            leave_a_signal_frame_on_each_thread(pid);
            until_at_rest(pid);
            // A runtime's timers may stir it again, and the snapshot must see what the report does.
            let snapshot = if way == Way::Launched {
                freeze(pid);
                let snapshot = Snapshot::of(pid);
                send(pid, Signal::SIGKILL);
                running.wait();
                snapshot
            } else {
                reporter.args(["--duration", "300ms", "-p", &pid.to_string()]);
                eventually("its memory to stay as it is", || {
                    let (before, snapshot) = (maps(pid), Snapshot::of(pid));
                    assert!(reporter.status().unwrap().success());
                    (maps(pid) == before).then_some(snapshot)
                })
            };
            let mut report = Report::of(Run { stdout, ..Run::that_wrote(file.path()) });
            if way == Way::Launched {
                // This one is the test's own doing.
                assert!(report.finding("crash")["message"].text().contains("died of SIGKILL"));
                report.json["findings"]
                    .as_array_mut()
                    .unwrap()
                    .retain(|finding| finding["kind"] != "crash");
            }
            witness::assert_roles_are_true(&report, &snapshot);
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
    report.json[list].list().iter().filter(|entry| entry["role"].text() == role).count()
}
