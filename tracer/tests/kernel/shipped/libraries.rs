//! Rust in a shared library that a C program loads late.

use std::path::PathBuf;
use std::process::Command;

use crate::support::{Build, Json, Report, Running, Tracer, c_program, fixture_built};

/// What is added to the ids of a process's second tokio.
const SECOND_TOKIO: u64 = 1_000_000_000_000;

fn host() -> PathBuf {
    c_program("runtime_host", "cc")
}

fn plugin(build: Build) -> String {
    fixture_built("libtokio_plugin.so", build).to_str().unwrap().into()
}

fn count(report: &Report, kind: &str) -> usize {
    let findings = report.json["findings"].list().iter();
    findings.filter(|it| it["kind"] == kind && it["proven"] != false).count()
}

/// Whether each of so many plugins has both its deadlocks found.
fn has_deadlocks(plugins: usize) -> impl Fn(&Report) -> bool {
    move |report| [count(report, "deadlock"), count(report, "task-deadlock")] == [plugins; 2]
}

#[test]
fn two_libraries_each_have_their_tasks_holders_and_panics() {
    for tracer in Tracer::each("") {
        let plugins = [Build::Plain, Build::Stripped].map(plugin);
        let is_done =
            |report: &Report| has_deadlocks(2)(report) && count(report, "blocking-in-async") == 2;
        let report = tracer.report_when(host(), &[&plugins[0], &plugins[1]], is_done);
        assert!(is_done(&report) && count(&report, "panic") > 0, "{:#}", report.json["findings"]);

        let tasks = report.json["tasks"].list();
        for function in ["transfer", "renew_lease", "await_shutdown"] {
            let id = report.run.truth(function)[0]["task"].int();
            let future =
                |id: u64| tasks.iter().find(|task| task["id"] == id).unwrap()["future"].text();
            let mut futures = [future(id), future(SECOND_TOKIO + id)];
            futures.sort_unstable();
            assert_eq!(futures[0], format!("tokio_plugin::{function}"));
            assert!(futures[1].starts_with("~examples/tokio_plugin.rs:"), "{futures:?}");
        }
    }
}

#[test]
fn a_stripped_library_that_is_already_stuck_has_its_deadlocks() {
    require!(ebpf);
    let mut running = Running::start(Command::new(host()).arg(plugin(Build::Stripped)));
    running.line_with("transfer");
    let pid = running.pid().to_string();
    let report = Report::of(Tracer::ebpf("--duration 3s").run(&["report", "--json"], ["-p", &pid]));
    assert!(has_deadlocks(1)(&report), "{:#}", report.json["findings"]);
}
