use std::collections::BTreeSet;
use std::process::Command;

use super::{blamed, culprits, deadlocks, has_proven, side_by_side};
use crate::support::process::asleep_on_futexes;
use crate::support::{
    Build, Json, Report, Run, Running, Tracer, Value, eventually, fixture, fixture_built, until,
};

/// Each with some words of its remedy.
const SCENES: [(&str, &str); 8] = [
    ("twice", "before locking again"),
    ("reread", "never take a read lock twice"),
    ("once", "an initialiser must not"),
    ("join", "before joining"),
    ("fork", "between fork and exec"),
    ("channel", "before waiting on the channel"),
    ("pipe", "keep reading all of the child's output"),
    ("ring", "in one order"),
];

fn only_deadlock<'a>(report: &'a Report, scene: &str) -> &'a Value {
    let [finding] = deadlocks(report)[..] else { panic!("{scene}: {:#}", report.json["findings"]) };
    finding
}

/// The scene that a process is in, or that its parent is.
fn scene_of<'a>(report: &'a Report, pid: &Value) -> &'a str {
    let process = report.json["processes"].list().iter().find(|it| it["pid"] == *pid).unwrap();
    match process["argv"][0].text() {
        "sh" => "",
        program if program.contains("lock_scenes") => process["argv"][1].text(),
        _ => scene_of(report, &process["parent"]),
    }
}

/// The one deadlock of each of [`SCENES`], which must blame the threads that have owned up to it.
fn deadlock_of_each(tracer: &Tracer, build: Build) -> [Value; SCENES.len()] {
    let (program, scenes) = (fixture_built("lock_scenes", build), SCENES.map(|(scene, _)| scene));
    let report = tracer.report_when("sh", &side_by_side(&program, &scenes), |report| {
        deadlocks(report).len() >= scenes.len() && has_proven(scenes.len() - 1)(report)
    });
    let (all, culprits) = (deadlocks(&report), culprits(&report.run));
    assert_eq!(all.len(), scenes.len(), "{all:#?}");
    scenes.map(|scene| {
        let is_its = |row: &&Value| scene_of(&report, &row["pid"]) == scene;
        let finding =
            all.iter().copied().find(is_its).unwrap_or_else(|| panic!("{scene}: {all:#?}"));
        let threads = report.json["threads"].list().iter().filter(is_its);
        let tids: BTreeSet<_> = threads.map(|thread| thread["tid"].int()).collect();
        assert_eq!(blamed(finding), &tids & &culprits, "{finding:#}");
        finding.clone()
    })
}

#[test]
fn each_kind_has_its_threads_and_its_remedy() {
    for tracer in Tracer::each("") {
        let findings = deadlock_of_each(&tracer, Build::Plain);
        for (finding, (scene, remedy)) in findings.iter().zip(SCENES) {
            assert_eq!(finding["proven"], scene != "channel", "{finding:#}");
            assert!(finding["remedy"].text().contains(remedy), "{finding:#}");
            assert!(finding["stack"][0]["function"].text().contains("lock_scenes"), "{finding:#}");
            assert!(!["bystander", "ticker"].iter().any(|name| finding.to_string().contains(name)));
        }
    }
}

#[test]
fn each_kind_is_found_without_symbols() {
    deadlock_of_each(&Tracer::new(""), Build::Stripped);
}

#[test]
fn the_cycle_is_drawn_with_the_line_at_which_each_lock_is_held() {
    let report = Tracer::new("").report_when(fixture("lock_scenes"), &["twice"], has_proven(1));
    let line = report.finding("deadlock")["evidence"][0].text();
    let parts = [
        "mutex lock_scenes::deadlocks::ACCOUNTS at deadlocks.rs:",
        "which it holds in",
        "lock_twice at",
    ];
    assert!(parts.iter().all(|part| line.contains(part)), "{line}");
}

#[test]
fn a_guard_across_an_await_is_blamed_on_its_task() {
    for tracer in Tracer::each("") {
        let program = fixture_built("lock_scenes", Build::Plain);
        let report = tracer.report_when(program, &["await"], has_proven(1));
        let finding = only_deadlock(&report, "await");
        let holder = report.run.truth("holder").pop().unwrap();
        assert_eq!(
            finding["tasks"].to_string(),
            format!("[{}]", holder["task"].text()),
            "{finding:#}"
        );
        assert!(finding["proven"] == true && blamed(finding).len() == 2, "{finding:#}");
    }
}

#[test]
fn what_only_looks_like_one_is_none() {
    for build in [Build::Plain, Build::Stripped] {
        let program = fixture_built("lock_scenes", build);
        let scenes =
            side_by_side(&program, &["slow", "pool", "condvar", "drained", "spare-worker"]);
        // That a slow holder has been named shows that the tracer has had time to look at the waits.
        // A full pipe is suspected only after a while.
        let report = Tracer::new("").report_when("sh", &scenes, |report| {
            let mut threads = report.json["threads"].list().iter();
            report.json["duration_ns"].int() >= 2_500_000_000
                && threads.any(|it| it["name"] == "buyer" && it["wait"]["blocked_by"].is_array())
        });
        assert_eq!(deadlocks(&report), [&Value::Null; 0], "{build:?}");
        for finding in report.json["findings"].list() {
            assert_ne!(scene_of(&report, &finding["pid"]), "pool", "{finding:#}");
        }
    }
}

/// Starts a scene, and waits until it has named this many threads and so many sleep on futexes.
fn hung(scene: &str, named: usize, asleep: usize) -> (Running, Run) {
    let mut running =
        Running::start(Command::new(fixture("lock_scenes")).arg(scene).env("TRUTH", "1"));
    let lines: Vec<_> =
        (0..named).map(|_| running.line_with("culprit").trim().to_owned()).collect();
    until("the deadlock", || asleep_on_futexes(running.pid()) == asleep);
    let (status, stderr, output) = Default::default();
    (running, Run { status, stdout: lines.join("\n"), stderr, output })
}

fn attach(tracer: &Tracer, running: &Running) -> Report {
    Report::of(tracer.run(&["report", "--json"], ["-p", &running.pid().to_string()]))
}

#[test]
fn attaching_proves_a_ring_of_a_thousand_and_a_full_pipe() {
    require!(root);
    for (scene, named, asleep) in [("crowd", 1000, 1002), ("pipe", 2, 0)] {
        let (running, said) = hung(scene, named, asleep);
        for tracer in Tracer::each("--duration 2s") {
            let report = attach(&tracer, &running);
            let finding = only_deadlock(&report, scene);
            assert!(finding["proven"] == true && blamed(finding) == culprits(&said), "{scene}");
        }
    }
}

#[test]
fn a_trace_that_is_too_short_to_decide_says_so() {
    require!(root);
    let (running, said) = hung("twice", 1, 1);
    // A tracer that is slow to start finds the wait old enough to decide on, and must then be right.
    let report = eventually("a trace that does not decide", || {
        let report = attach(&Tracer::new("--duration 20ms"), &running);
        assert!(deadlocks(&report).iter().all(|finding| blamed(finding) == culprits(&said)));
        deadlocks(&report).is_empty().then_some(report)
    });
    assert!(
        report.json["warnings"].to_string().contains("too short to tell"),
        "{}",
        report.json["warnings"]
    );
}

#[test]
fn without_cleanup_code_or_symbols_it_is_still_proven_launched_and_attached() {
    require!(ebpf);
    let program = fixture_built("lock_scenes", Build::Shipped);
    for scene in ["ring", "twice", "join"] {
        let report = Tracer::new("").report_when(&program, &[scene], has_proven(1));
        assert_eq!(blamed(only_deadlock(&report, scene)), culprits(&report.run));
    }
    let running = Running::start(Command::new(&program).arg("ring"));
    until("the deadlock", || asleep_on_futexes(running.pid()) >= 3);
    let attached = Tracer::ebpf("--duration 1500ms")
        .run(&["report", "--json"], ["-p", &running.pid().to_string()]);
    assert!(has_proven(1)(&Report::of(attached)));

    let report = Tracer::new("--duration 1s").report(&program, &["slow"]);
    assert!(deadlocks(&report).is_empty(), "{:#}", report.json["findings"]);
}
