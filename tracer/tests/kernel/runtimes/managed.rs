//! Runtimes that map and wait in ways of their own. Little can be said of them, and nothing false may be.

use super::*;
use crate::support::{go_program, java_class};

/// They say something true of how a runtime works, and none of them is a fault.
const REMARKS: [&str; 3] = ["periodic-signals", "stop-the-world", "on-cpu"];

fn nothing_false(program: &[OsString], check: impl Fn(&Report)) {
    each_report(program, |report, _| {
        let is_gil =
            |it: &Value| it["kind"] == "contention" && it["message"].text().contains("_PyRuntime");
        // On a busy machine, ptrace itself keeps a lock's holder stopped for long, and draws a program's
        // start out until it is all of a long trace.
        let is_distorted = |it: &Value| {
            report.json["backend"] == "ptrace"
                && ["long-hold", "memory-growth"].contains(&it["kind"].text())
        };
        let findings = report.json["findings"].list().iter().filter(|it| !is_distorted(it));
        let faults = findings.filter(|it| !REMARKS.contains(&it["kind"].text()) && !is_gil(it));
        assert_eq!(faults.count(), 0, "{}", report.json["findings"]);
        for rusts_own in ["park", "channel"] {
            assert_eq!(count(report, "locks", rusts_own), 0);
        }
        check(report);
    });
}

fn every_thread_has_a_stack(report: &Report) {
    let threads = report.json["threads"].list();
    assert!(threads.len() > 4 && count(report, "regions", "arena") > 0);
    for thread in threads {
        assert!(thread["stack"].is_object(), "{thread}");
    }
}

/// Where the program waited for locks. It did so somewhere.
fn sites(report: &Report) -> Vec<&str> {
    let locks = report.json["locks"].list();
    let sites: Vec<_> = locks.iter().filter_map(|lock| lock["site"].as_str()).collect();
    assert!(!sites.is_empty(), "{locks:#?}");
    sites
}

#[test]
fn go() {
    require!(tool "go");
    nothing_false(&words([&go_program("busy")]), |report| {
        for libcs in ["arena", "malloc-block", "guard", "tls"] {
            assert_eq!(count(report, "regions", libcs), 0, "{libcs}");
        }
        assert_eq!(count(report, "regions", "stack"), 1);
        assert!(!report.json["locks"].list().is_empty());
        assert_eq!(count(report, "locks", "futex"), report.json["locks"].list().len());
    });
}

#[test]
fn cpython() {
    require!(std::path::Path::new("/usr/bin/python3").exists(), "python3 is not installed");
    let script = "import sys, threading as t; done = t.Barrier(5); never = t.Event(); \
        work = lambda: (sum(x for x in range(10**6)), done.wait(), never.wait()); \
        [t.Thread(target=work, daemon=True).start() for _ in range(4)]; \
        kept = bytes(1 << 20); done.wait(); print('ready', flush=True); sys.stdin.read()";
    nothing_false(&words([&"/usr/bin/python3", &"-c", &script]), every_thread_has_a_stack);
}

#[test]
fn the_jvm_and_a_stack_overflow_that_it_catches() {
    require!(tool "javac");
    let classes = java_class("Busy");
    nothing_false(&words([&"java", &"-Xmx64m", &"-cp", &classes, &"Busy"]), |report| {
        every_thread_has_a_stack(report);
        let sites = sites(report);
        assert!(!sites.iter().any(|site| site.starts_with("_Z")), "C++ names are demangled");
    });
    for tracer in Tracer::each("-e signal=SIGSEGV -e trace=none") {
        let program = words([&"java", &"-cp", &classes, &"Busy"]);
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("trace");
        let mut running = Running::start(tracer.command(&[], &output).args(program));
        running.line_with("ready");
        drop(running.child.stdin.take());
        assert!(running.wait().success());
        let text = fs::read_to_string(output).unwrap();
        let hits: Vec<_> = text.lines().filter(|line| line.contains("hit the guard")).collect();
        assert!(hits.iter().any(|line| line.contains("SIGSEGV")), "{text}");
        assert!(hits.iter().all(|line| line.contains(" overflows[")), "{text}");
    }
}

#[test]
fn node() {
    require!(tool "node");
    let script = "const kept = Array.from({length: 3e5}, (_, i) => ({i})); \
        require('crypto').pbkdf2('a', 'b', 1e3, 64, 'sha512', () => { \
        process.stdin.resume(); console.log('ready', ...kept.slice(0, 0)) })";
    nothing_false(&words([&"node", &"-e", &script]), |report| {
        every_thread_has_a_stack(report);
        // Its executable has gaps between its segments, none of which may be missed.
        let sites = sites(report);
        assert!(!sites.iter().any(|site| site.starts_with("0x")), "{sites:?}");
    });
}
