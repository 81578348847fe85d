//! Async tasks, against what tokio tells the program itself.

mod census;
mod findings;
mod polls;
mod service;
mod views;

use std::path::PathBuf;
use std::process::Command;

use crate::support::{
    Build, Folder, Json, Releases, Report, Run, Running, Trace, Tracer, Value, fixture,
    fixture_built, fixture_on,
};

fn program() -> PathBuf {
    fixture("tokio_tasks")
}

fn every_build() -> Vec<PathBuf> {
    let builds = [Build::Plain, Build::Debug, Build::FatLtoPlain];
    builds
        .map(|build| fixture_built("tokio_tasks", build))
        .into_iter()
        .chain([Releases::Oldest, Releases::Newest].map(|it| fixture_on("tokio_tasks", it)))
        .collect()
}

/// For what takes no names of functions.
fn every_build_and_one_as_shipped() -> Vec<PathBuf> {
    [every_build(), vec![fixture_built("tokio_tasks", Build::Shipped)]].concat()
}

/// The tasks that have called themselves `what`, in order.
fn ids(run: &Run, what: &str) -> Vec<u64> {
    let mut ids: Vec<_> = run.truth(what).iter().map(|truth| truth["task"].int()).collect();
    ids.sort_unstable();
    ids
}

/// A scene that has reached its end, and stays there.
fn staying(scene: &str) -> Running {
    let mut running = Running::start(Command::new(program()).arg(scene).env("STAY", "1"));
    running.line_with("ready");
    running
}

/// Each marked call has its task's id as an argument, and zero outside a task.
pub fn check_marks(trace: &Trace, fewest: usize) {
    let marks = trace.calls("lseek");
    assert!(marks.len() >= fewest, "{} marks: {}", marks.len(), trace.run.stderr);
    for mark in marks {
        assert_eq!(
            mark["args"][1].text(),
            mark["task"].as_u64().unwrap_or(0).to_string(),
            "{mark}"
        );
    }
    let parks = [trace.calls("epoll_wait"), trace.calls("epoll_pwait")].concat();
    assert!(!parks.is_empty() && parks.iter().all(|park| park["task"].is_null()));
}

#[test]
fn a_hundred_thousand_calls_have_the_id_that_their_task_has() {
    require!(ebpf);
    let trace = Tracer::ebpf("--buffer-size 128M -e trace=lseek,epoll_wait,epoll_pwait")
        .trace(program(), &["ids", "100000"]);
    check_marks(&trace, 100_000);
}

#[test]
fn ids_are_right_in_every_build_and_on_both_backends() {
    for program in every_build_and_one_as_shipped() {
        for tracer in Tracer::each("") {
            check_marks(&tracer.trace(&program, &["ids", "1000"]), 1000);
        }
    }
}

#[test]
fn ids_are_read_on_this_kernel() {
    require!(ebpf);
    let stripped = fixture_built("tokio_tasks", Build::Stripped);
    check_marks(&Tracer::ebpf("").trace(stripped, &["ids", "120"]), 120);
}

#[test]
fn switches_and_faults_have_their_task() {
    require!(ebpf);
    let trace = Tracer::ebpf("--faults").trace(program(), &["blocks"]);
    let sleeper = ids(&trace.run, "sleep")[0];
    let is_nap = |switch: &&Value| {
        switch["dir"] == "out"
            && switch["note"] == "in clock_nanosleep"
            && !switch["task"].is_null()
    };
    let naps: Vec<_> = trace.of_type("switch").into_iter().filter(is_nap).collect();
    assert!(naps.len() == 5 && naps.iter().all(|nap| nap["task"] == sleeper), "{naps:?}");
    assert!(trace.of_type("fault").iter().any(|fault| fault["task"] == sleeper));
}

#[test]
fn a_program_that_a_shell_starts_has_its_ids() {
    for tracer in Tracer::each("") {
        check_marks(
            &tracer.trace("sh", &["-c", &format!("{} ids 1000; true", program().display())]),
            1000,
        );
    }
}

#[test]
fn task_chooses_the_events_of_one() {
    let recording = Tracer::new("").record(program(), &["blocks"]);
    let sleeper = ids(&recording, "sleep")[0];
    let replay = |id: u64, verb: &[&str]| {
        Tracer::new(&format!("--task {id}")).replay(verb, &recording.output)
    };
    let trace = Trace::of(replay(sleeper, &["--format", "jsonl"]));
    assert_eq!(trace.calls("clock_nanosleep").len(), 5);
    assert!(trace.of_type("syscall").iter().all(|call| call["task"] == sleeper));
    let report = Report::of(replay(sleeper, &["report", "--json"]));
    assert!(report.json["findings"].list().iter().all(|finding| finding["tasks"][0] == sleeper));
    let sleeps = report.json["syscalls"].list().iter().find(|row| row["name"] == "clock_nanosleep");
    assert_eq!(sleeps.unwrap()["calls"], 5);
    for verb in [&[][..], &["report"]] {
        assert!(replay(999, verb).stderr.contains("--task 999: no such task"));
    }
}
