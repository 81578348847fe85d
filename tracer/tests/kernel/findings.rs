//! The report's findings and figures, against what each workload says of itself.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;

use crate::support::process::{asleep_on_futexes, only_child};
use crate::support::{Json, Report, Run, Running, Tracer, Value, c_program, target, until};

fn tids(values: &[Value]) -> BTreeSet<u64> {
    values.iter().map(|value| value.as_u64().unwrap_or_else(|| value["tid"].int())).collect()
}

#[test]
fn address_space_agrees_with_vmsize() {
    for tracer in Tracer::each("") {
        let report = tracer.report(target("cost"), &["300"]);
        let (truth, memory) = (&report.run.truth("memory")[0], &report.json["memory"][0]);
        let peak = memory["peak_bytes"].int();
        assert!(peak.abs_diff(truth["vm_peak"].int()) < peak / 100, "{memory} against {truth}");
        assert_eq!(
            memory["by_role"].as_object().unwrap().values().map(Json::int).sum::<u64>(),
            peak
        );
        assert!(memory["by_role"].get("anon").map_or(0, Json::int) < peak / 100);
        assert_eq!(memory["per_thread"]["mappings"], truth["mappings"].int() / 300);
    }
}

#[test]
fn an_overflow_has_its_thread_size_and_function() {
    for tracer in Tracer::each("") {
        for (program, args, words) in [
            ("overflow", &[][..], "] overflowed its 64 KiB stack, in targets::work::recurse"),
            ("overflow", &["main"], "the main thread"),
            (
                "green_threads",
                &["--overflow"],
                "overflowed its 256 KiB stack, in targets::work::recurse",
            ),
        ] {
            let report = tracer.report(target(program), args);
            assert!(
                report.finding("stack-overflow")["message"].text().contains(words),
                "{}",
                report.json["findings"]
            );
        }
    }
}

fn names_the_deadlock(report: &Report, truths: &[Value]) {
    let finding = report.finding("deadlock");
    let culprits: Vec<_> =
        truths.iter().filter(|truth| truth["role"] == "mutex").cloned().collect();
    assert_eq!((tids(finding["tids"].list()), culprits.len()), (tids(&culprits), 2));
    assert!(finding["message"].text().starts_with("deadlock: ") && finding["proven"] == true);
    let evidence = finding["evidence"].to_string();
    assert!(
        ["mutex deadlock::LEFT at deadlock.rs:", "stuck behind them", "merely idle"]
            .iter()
            .all(|words| evidence.contains(words)),
        "{evidence}"
    );
}

/// Waits until the process has four threads, all asleep in a futex.
fn until_hung(running: &mut Running) -> Vec<Value> {
    let truths: Vec<Value> =
        (0..2).map(|_| serde_json::from_str(&running.line_with("\"mutex\"")).unwrap()).collect();
    until("the deadlock", || asleep_on_futexes(truths[0]["pid"].int() as u32) == 4);
    truths
}

/// Reports on `command`, and interrupts it once `hangs` has returned what it said of itself.
fn interrupted(
    tracer: &Tracer,
    command: (std::path::PathBuf, &str),
    hangs: impl FnOnce(&mut Running) -> Vec<Value>,
) -> (Report, Vec<Value>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut reporter = tracer.command(&["report", "--json"], file.path());
    let mut running = Running::start(reporter.arg(command.0).arg(command.1));
    let truths = hangs(&mut running);
    // A wait must have lasted a while before its holder is looked for.
    std::thread::sleep(std::time::Duration::from_millis(1000));
    running.signal(Signal::SIGINT);
    running.wait();
    (Report::of(Run::that_wrote(file.path())), truths)
}

#[test]
fn a_deadlock_is_named_on_an_interrupt() {
    for tracer in Tracer::each("") {
        let (report, truths) = interrupted(&tracer, (target("deadlock"), "120"), until_hung);
        names_the_deadlock(&report, &truths);
    }
}

#[test]
fn a_cycle_of_pthread_mutexes_is_proven() {
    for tracer in Tracer::each("") {
        let (report, truths) =
            interrupted(&tracer, (c_program("pthread_locks", "cc"), "deadlock"), |running| {
                let truths =
                    (0..2).map(|_| running.line_with("deadlocked").parse().unwrap()).collect();
                until("the deadlock", || asleep_on_futexes(only_child(running.pid())) == 3);
                truths
            });
        let finding = report.finding("deadlock");
        assert!(finding["message"].text().starts_with("deadlock: "), "{finding}");
        assert_eq!(tids(finding["tids"].list()), tids(&truths));
    }
}

#[test]
fn a_mutex_that_has_changed_hands_closes_no_cycle() {
    for tracer in Tracer::each("") {
        let (report, _) =
            interrupted(&tracer, (c_program("pthread_locks", "cc"), "handover"), |running| {
                running.line_with("kept");
                until("both waits", || asleep_on_futexes(only_child(running.pid())) == 2);
                Vec::new()
            });
        // The mutex is kept until we interrupt, and on a busy machine that is truly a long hold.
        assert!(
            matches!(report.kinds_of_finding()[..], [] | ["long-hold"]),
            "{}",
            report.json["findings"]
        );
    }
}

#[test]
fn an_overflow_that_is_jumped_out_of_is_no_finding() {
    for tracer in Tracer::each("") {
        let run = tracer.record(c_program("awkward", "cc"), &["recover"]);
        let replay = |verb: &[&str]| Tracer::new("").replay(verb, &run.output);
        assert!(String::from_utf8(replay(&[]).output).unwrap().contains("hit the guard page"));
        assert_eq!(Report::of(replay(&["report", "--json"])).kinds_of_finding(), [""; 0]);
    }
}

#[test]
fn calls_that_were_left_out_are_not_taken_for_the_programs_own_code() {
    require!(ebpf);
    let args = ["if=/dev/zero", "of=/dev/null", "bs=1M", "count=10000"];
    let report = Tracer::ebpf("-e trace=none").report("dd", &args);
    assert_eq!(report.kinds_of_finding(), [""; 0]);
    assert!(report.json["warnings"].to_string().contains("left out are not counted"));
}

#[test]
fn attaching_to_a_deadlock_explains_it_and_harms_nothing() {
    require!(root);
    let mut running =
        Running::start(std::process::Command::new(target("deadlock")).arg("120").env("TRUTH", "1"));
    let truths = until_hung(&mut running);
    for tracer in Tracer::each("") {
        // An emulated machine takes seconds to read the program's code.
        let pid = running.pid().to_string();
        let attach =
            |time| Report::of(tracer.run(&["report", "--json"], ["--duration", time, "-p", &pid]));
        let report = ["500ms", "2s", "8s"]
            .into_iter()
            .map(attach)
            .find(crate::holders::has_proven(1))
            .unwrap();
        names_the_deadlock(&report, &truths);
        let threads = report.json["threads"].list();
        assert!(threads.len() == 4 && threads.iter().all(|thread| thread["wait"]["at_least"] == true && thread["stack"].is_object()));
        assert!(threads.iter().all(|thread| thread["wait"]["age_ns"].int() > report.json["duration_ns"].int() / 2));
        assert_eq!(report.json["memory"][0]["arenas"], 3);
        assert!(running.child.try_wait().unwrap().is_none());
    }
}

#[test]
fn a_green_thread_runtime_is_understood_from_outside() {
    require!(ebpf);
    let report = Tracer::ebpf("").report(target("green_threads"), &[]);
    let has_region = |role: &str, range| {
        report.json["regions"]
            .list()
            .iter()
            .find(|region| region["role"] == role && region.range("") == range)
    };
    assert!(!report.run.truth("fiber_end").is_empty());
    for (fiber, end) in report.run.truth("fiber").iter().flat_map(|fiber| {
        Some(fiber).zip(
            report.run.truth("fiber_end").into_iter().find(|end| end["fiber"] == fiber["fiber"]),
        )
    }) {
        let stack =
            has_region("fiber-stack", fiber.range("stack_")).unwrap_or_else(|| panic!("{fiber}"));
        assert!(has_region("guard", fiber.range("guard_")).is_some(), "{fiber}");
        assert!(
            tids(stack["seen_on"].list()).is_subset(&tids(end["tids"].list())),
            "{stack} {end}"
        );
    }
    // Nothing says what a runtime does with plain memory, whatever advice it gives the kernel.
    let slabs = report.run.truth("slab");
    assert!(
        !slabs.is_empty() && slabs.iter().all(|slab| has_region("anon", slab.range("")).is_some())
    );
    // A pause is told by the order of sleeps and wake-ups, which a busy machine can upset now and then.
    let (seen, said) = (report.json["processes"][0]["pauses"].list(), report.run.truth("pause"));
    assert!(
        !seen.is_empty() && seen.len() <= said.len() && tids(seen).is_subset(&tids(&said)),
        "{seen:?} against {said:?}"
    );
}

#[test]
fn faults_have_their_kind_and_add_up() {
    require!(ebpf);
    let run = Tracer::ebpf("--faults").record(target("paging"), &[]);
    let trace =
        crate::support::Trace::of(Tracer::new("--faults --format jsonl").replay(&[], &run.output));
    let truths = run.truth("fault");
    assert!(
        ["minor", "protection", "invalid"]
            .iter()
            .all(|kind| truths.iter().any(|truth| truth["kind"] == *kind))
    );
    for truth in &truths {
        let is_it = |fault: &&Value| {
            let tells_access = cfg!(target_arch = "x86_64");
            ["pid", "kind"].iter().all(|key| fault[key] == truth[key])
                && fault["access"]
                    == if tells_access { truth["access"].clone() } else { Value::Null }
                && fault["addr"].int() == truth["addr"].int()
        };
        let fault =
            trace.of_type("fault").into_iter().find(is_it).unwrap_or_else(|| panic!("{truth}"));
        assert_eq!(fault["role"].is_null(), truth["kind"] == "invalid", "{fault}");
    }
    let report = Report::of(Tracer::new("").replay(&["report", "--json"], &run.output));
    assert!(!run.truth("faults").is_empty());
    for truth in run.truth("faults") {
        let faults = report.json["faults"]
            .list()
            .iter()
            .find(|faults| faults["pid"] == truth["pid"])
            .unwrap();
        // It goes on to print and exit.
        assert!(
            (0..30).contains(&(faults["minor"].int() - truth["minor"].int()))
                && faults["major"] == truth["major"],
            "{faults} {truth}"
        );
    }
}

#[test]
fn healthy_programs_have_no_findings() {
    require!(ebpf);
    for (program, args) in [
        ("four_threads", &["200"][..]),
        ("tokio_echo", &[]),
        ("hello_thread", &[]),
        ("locks", &["5"]),
    ] {
        let report = Tracer::ebpf("--buffer-size 128M").report(target(program), args);
        assert_eq!(
            (report.kinds_of_finding(), &report.json["complete"]),
            (vec![], &Value::Bool(true)),
            "{program}"
        );
    }
}

#[test]
fn only_the_sections_that_were_asked_for_are_written() {
    for tracer in Tracer::each("--only locks,limits") {
        let json = tracer.report(target("hello_thread"), &[]).json;
        assert!(
            json["locks"].is_array()
                && json["limits"].is_array()
                && json["lost"] == 0
                && json["threads"].is_null()
        );
    }
}
