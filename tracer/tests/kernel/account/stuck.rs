//! Waits that outlast the trace, and their healthy look-alikes.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use super::is_in;
use crate::support::{Build, Folder, Json, Report, Running, Tracer, fixture, fixture_built};

fn has(kind: &'static str) -> impl Fn(&Report) -> bool {
    move |report| report.kinds_of_finding().contains(&kind)
}

/// Attaches for one second to a scene that is already waiting. Returns the address of its peer too.
fn attach(tracer: &Tracer, program: &Path, args: &[&str]) -> (Report, String) {
    let mut running = Running::start(Command::new(program).args(args));
    let peer = running.line_with("127.0.0.1").trim().to_owned();
    std::thread::sleep(std::time::Duration::from_millis(300));
    let subject = ["--duration", "1s", "-p", &running.pid().to_string()].map(String::from);
    (Report::of(tracer.run(&["report", "--json"], subject)), peer)
}

fn awaits_its_peer(scenes: &[&[&str]], build: Build) {
    for &args in scenes {
        let report =
            Tracer::new("").report_when(fixture_built("awaits", build), args, has("stuck"));
        let (stuck, peer) = (report.finding("stuck"), report.run.stdout.lines().next().unwrap());
        assert!(
            stuck["message"].text().contains(&format!("an answer on tcp to {peer}")),
            "{args:?}: {stuck:#}"
        );
        let has_timeout = stuck["evidence"][1].text().starts_with("it times out in 35");
        assert_eq!(has_timeout, ["timeout", "select"].contains(&args[0]), "{args:?}: {stuck:#}");
        let first = &report.json["critical_path"][0];
        assert_eq!(
            (first["doing"].text(), first["on"].text()),
            ("socket", &*format!("tcp to {peer}")),
            "{args:?}"
        );
        assert!(
            !matches!(build, Build::Release) || is_in(stuck, "ask_peer"),
            "{args:?}: {stuck:#}"
        );
    }
}

#[test]
fn block_on_is_seen_through_every_combinator() {
    let scenes: &[&[&str]] =
        &[&["plain", "current"], &["timeout"], &["select", "current"], &["join"], &["unordered"]];
    awaits_its_peer(scenes, Build::Release);
}

#[test]
fn block_on_is_followed_into_the_tasks_that_it_joins() {
    awaits_its_peer(
        &[&["spawn"], &["join-set", "current"], &["spawned-unordered"]],
        Build::Release,
    );
}

#[test]
fn other_builds_have_the_same_awaits() {
    for build in [Build::Shipped, Build::Debug] {
        awaits_its_peer(&[&["timeout"], &["unordered", "current"], &["spawn"]], build);
    }
}

#[test]
fn one_second_of_attaching_finds_what_is_stuck_and_spares_what_is_idle() {
    require!(ebpf);
    for tracer in [Tracer::ebpf(""), Tracer::ebpf("--light"), Tracer::ptrace("")] {
        for scene in ["plain", "thread"] {
            let (report, peer) = attach(&tracer, &fixture("awaits"), &[scene]);
            let message = report.finding("stuck")["message"].text();
            assert!(message.contains("at least") && message.contains(&peer), "{scene}: {message}");
        }
    }
    for scene in ["long-polls", "batch", "asleep"] {
        let (report, _) = attach(&Tracer::ebpf(""), &fixture("awaits"), &[scene]);
        assert_eq!(report.kinds_of_finding(), [""; 0], "{scene}");
    }
}

#[test]
fn hung_requests_are_counted_with_their_clients_and_long_polls_are_not() {
    let report = Tracer::new("").report_when(fixture("awaits"), &["requests"], has("stuck"));
    let stuck = report.finding("stuck");
    assert!(stuck["message"].text().starts_with("24 tasks have waited"), "{stuck:#}");
    assert!(stuck["evidence"][1].text().ends_with("holds up 24 clients"), "{stuck:#}");
    let first = &report.json["awaits"][0];
    assert!(
        first["tasks"] == 24 && first["doing"] == "socket" && is_in(first, "ask_peer"),
        "{first:#}"
    );

    let report = Tracer::new("").report_when(fixture("awaits"), &["long-polls"], |_| true);
    assert_eq!(report.kinds_of_finding(), [""; 0]);
}

#[test]
fn a_file_lock_has_the_process_that_holds_it() {
    let folder = Folder::new();
    let path = folder.path().join("lock");
    let held = File::create(&path).unwrap();
    held.lock().unwrap();
    for tracer in Tracer::each("") {
        let is_known = |report: &Report| {
            has("stuck")(report) && report.finding("stuck")["evidence"][0].text().contains("holds")
        };
        let report =
            tracer.report_when(fixture("awaits"), &["file-lock", path.to_str().unwrap()], is_known);
        let stuck = report.finding("stuck");
        assert!(stuck["message"].text().contains(path.to_str().unwrap()), "{stuck:#}");
        assert!(
            stuck["evidence"][0].text().starts_with(&format!("process {} (", std::process::id())),
            "{stuck:#}"
        );
    }
}

#[test]
fn an_async_test_that_locks_twice_and_a_ring_of_channels_are_deadlocks() {
    for (args, kind, function) in [
        (&["lock-twice", "current"][..], "task-deadlock", "lock_twice"),
        (&["lock-twice"], "task-deadlock", "lock_twice"),
        (&["ring"], "task-deadlock", "relay"),
        (&["thread-ring"], "deadlock", "relay_on_thread"),
    ] {
        let report = Tracer::new("").report_when(fixture("awaits"), args, has(kind));
        assert!(is_in(report.finding(kind), function), "{args:?}: {:#}", report.finding(kind));
    }
}

#[test]
fn a_task_that_blocks_the_only_thread_of_its_runtime_is_stuck_and_is_the_path() {
    let args = ["blocks-its-timer", "current"];
    let report = Tracer::new("").report_when(fixture("awaits"), &args, has("stuck"));
    assert!(is_in(report.finding("stuck"), "wait_for_timer"), "{:#}", report.json["findings"]);
    assert!(
        is_in(&report.json["critical_path"][0], "wait_for_timer"),
        "{:#}",
        report.json["critical_path"]
    );
}

#[test]
fn a_thread_of_a_scope_is_stuck_only_once_the_others_are_done() {
    let report = Tracer::new("").report_when(fixture("awaits"), &["scope"], has("stuck"));
    assert!(
        is_in(&report.json["critical_path"][0], "ask_peer_on_thread"),
        "{:#}",
        report.json["critical_path"]
    );
    let report = Tracer::new("").report_when(fixture("awaits"), &["busy-scope"], |_| true);
    assert_eq!(report.kinds_of_finding(), [""; 0]);
}
