//! Each lock has one identity and the right role, and long waits alone are no deadlock.

use std::collections::BTreeSet;

use crate::holders::has_proven;
use crate::support::{
    Build, Json, Report, Running, Tracer, Value, c_program, fixture, fixture_built,
};

fn lock<'a>(report: &'a Report, variable: &str) -> &'a Value {
    let locks = report.json["locks"].list();
    let named: Vec<_> = locks.iter().filter(|lock| lock["variable"] == variable).collect();
    assert_eq!(named.len(), 1, "{variable} in {locks:#?}");
    named[0]
}

#[test]
fn idle_pools_and_slow_holders_are_no_deadlock() {
    require!(ebpf);
    for build in [Build::Release, Build::Plain, Build::Stripped] {
        let report = Tracer::ebpf("").report(fixture_built("long_waits", build), &["healthy"]);
        assert_eq!(report.kinds_of_finding(), [""; 0], "{build:?}");
        let threads = report.json["threads"].list();
        let long_waits =
            threads.iter().filter(|thread| thread["wait"]["age_ns"].as_u64() > Some(2_000_000_000));
        assert_eq!(long_waits.count(), 8, "{threads:#?}");
        if build != Build::Stripped {
            let slow = lock(&report, "long_waits::SLOW");
            assert!(slow["role"] == "mutex" && slow["waiters"].list().len() == 2, "{slow}");
        }
    }
}

#[test]
fn a_rwlock_is_one_lock_to_its_readers_and_its_writers() {
    for tracer in Tracer::each("") {
        let report = tracer.report_when(fixture("long_waits"), &["reread"], has_proven(1));
        let settings = lock(&report, "long_waits::SETTINGS");
        assert!(settings["role"] == "rwlock" && settings["waits"] == 2, "{settings}");
        assert_eq!(report.finding("deadlock")["tids"].list().len(), 2);
    }
}

#[test]
fn both_ways_to_wait_for_a_once_have_its_role() {
    for tracer in Tracer::each("") {
        let report = tracer.report(fixture("long_waits"), &["once"]);
        for variable in ["long_waits::SETUP", "long_waits::VALUE"] {
            assert_eq!(lock(&report, variable)["role"], "once");
        }
    }
}

#[test]
fn robust_and_priority_inheritance_deadlocks_are_proven() {
    for tracer in Tracer::each("") {
        for kind in ["robust", "inherit"] {
            let report = tracer.report_when(c_program("futexes", "cc"), &[kind], has_proven(1));
            let finding = report.finding("deadlock");
            let found: BTreeSet<_> = finding["tids"].list().iter().map(Json::int).collect();
            let said =
                report.run.truth("deadlocked").iter().map(|truth| truth["tid"].int()).collect();
            assert!(
                finding["message"].text().starts_with("deadlock: ") && found == said,
                "{kind}: {finding}"
            );
        }
    }
}

#[test]
fn a_timed_wait_that_is_restarted_keeps_its_lock() {
    require!(ebpf);
    let run = Tracer::ebpf("").record(c_program("futexes", "cc"), &["restart"]);
    let (report, trace) = run.report_and_events();
    let restarted = trace.calls("restart_syscall");
    assert!(restarted.len() == 1 && restarted[0]["role"] == "condvar", "{restarted:?}");
    let never = lock(&report, "never");
    assert!(never["waits"] == 1 && never["wait_ns"].int() >= restarted[0]["dur"].int(), "{never}");
}

#[test]
fn the_newer_futex_calls_are_waits_with_a_waker() {
    require!(ebpf);
    let report = Tracer::ebpf("").report(c_program("futexes", "cc"), &["newer"]);
    let waiters = report.run.truth("waiter");
    require!(!waiters.is_empty(), "the kernel has no futex_wait");
    let gate = lock(&report, "gate");
    for truth in &waiters {
        assert!(
            gate["waiters"].list().iter().any(|waiter| waiter["tid"] == truth["tid"]),
            "{gate}"
        );
    }
    assert!(gate["waits"] == 2 && gate["wakers"][0]["tid"] == gate["pid"], "{gate}");
}

#[test]
fn a_thread_that_exits_has_released_nothing() {
    require!(ebpf);
    let report = Tracer::ebpf("").report(c_program("futexes", "cc"), &["exit"]);
    let first = lock(&report, "first");
    assert!(first["waits"] == 1 && first["wakers"].list().is_empty(), "{first}");
}

#[test]
fn musls_malloc_lock_is_contention() {
    require!(ebpf);
    require!(tool "musl-gcc");
    let report = Tracer::ebpf("--buffer-size 128M")
        .report(c_program("futexes", "musl-gcc -static"), &["malloc"]);
    let malloc = lock(&report, "__malloc_lock");
    assert!(malloc["role"] == "arena-lock" && malloc["contention"] == true, "{malloc}");
}

#[test]
fn the_idle_threads_of_tokio_and_rayon_are_known_to_wait_for_work() {
    require!(ebpf);
    for build in [Build::Release, Build::Plain] {
        let mut pools =
            Running::start(&mut std::process::Command::new(fixture_built("pools", build)));
        pools.line_with("ready");
        // One of tokio's workers waits in epoll, and the main thread reads.
        crate::support::until("all to be idle", || {
            crate::support::process::asleep_on_futexes(pools.pid()) == 4
        });
        let run = Tracer::ebpf("--duration 200ms")
            .run(&["report", "--json"], ["-p", &pools.pid().to_string()]);
        let report = Report::of(run);
        let locks = report.json["locks"].list();
        assert!(
            locks.len() == 4 && locks.iter().all(|lock| lock["role"] == "condvar"),
            "{build:?}: {locks:#?}"
        );
    }
}

#[test]
fn thread_narrows_a_report_as_it_does_a_trace() {
    let recording = Tracer::new("").record(crate::support::target("four_threads"), &["20"]).output;
    let tracer = Tracer::new("--thread worker-[ --thread worker-1 --thread *-3");
    let report = Report::of(tracer.replay(&["report", "--json"], &recording));
    let names: Vec<_> =
        report.json["threads"].list().iter().map(|thread| thread["name"].text()).collect();
    assert_eq!(names, ["worker-1", "worker-3"]);
    assert!(report.run.stderr.contains("'worker-[' matches no thread"), "{}", report.run.stderr);

    let trace = crate::support::Trace::of(tracer.replay(&["--format", "jsonl"], &recording));
    let counted: u64 = report.json["syscalls"].list().iter().map(|row| row["calls"].int()).sum();
    assert_eq!(counted, trace.of_type("syscall").len() as u64);
    let table = String::from_utf8(tracer.replay(&["top", "--batch"], &recording).output).unwrap();
    assert!(table.contains("\nworker-3") && !table.contains("\nworker-2"), "{table}");
}
