//! `--light`: what it leaves out, what it adds up, and what it must still find.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::holders::{blamed, culprits, has_proven};
use crate::support::{
    Build, Folder, Json, Report, Run, Running, Tracer, Value, c_program, fixture, fixture_built,
    planted, planted_built, process, target, until,
};

fn light(options: &str) -> Tracer {
    Tracer::ebpf(&format!("--light {options}"))
}

fn thread_of<'a>(report: &'a Report, truth: &Value) -> &'a Value {
    report.json["threads"].list().iter().find(|thread| thread["tid"] == truth["tid"]).unwrap()
}

#[test]
fn the_kernel_lists_no_probe_of_ours_on_system_calls() {
    require!(ebpf);
    let folder = Folder::new();
    let mut command = folder.command("tracer record --light -o out sh -c");
    let mut tracer = Running::start(command.arg("echo ready; exec cat"));
    tracer.line_with("ready");
    let infos = fs::read_dir(format!("/proc/{}/fdinfo", tracer.pid())).unwrap().flatten();
    let infos: String = infos.filter_map(|info| fs::read_to_string(info.path()).ok()).collect();
    assert!(infos.contains("sched_switch") && !infos.contains("sys_e"), "{infos}");
    assert!(tracer.succeeds_at_the_end_of_its_input());
}

#[test]
fn frequent_switches_are_not_sent_and_still_add_up_to_the_kernels_counts() {
    require!(ebpf);
    let run = light("").record(target("reuse"), &["20000", "channel"]);
    let (report, trace) = run.report_and_events();
    let truth = &run.truth("sched")[0];
    let thread = thread_of(&report, truth);
    assert_eq!(report.json["complete"], true);
    // The thread goes on for a moment after it has read its counters.
    let switches = |of: &Value| of["voluntary"].int() + of["involuntary"].int();
    assert!(
        (switches(truth)..switches(truth) + 100).contains(&switches(thread)),
        "{thread} {truth}"
    );
    assert!(thread["running_ns"].int() >= truth["running_ns"].int() * 98 / 100, "{thread} {truth}");
    assert!(thread["calls"].is_null());

    // On a busy machine more of them are long, and each of those is sent.
    let sent = trace.of_type("switch").into_iter().filter(|it| it["tid"] == truth["tid"]);
    assert!((sent.filter(|it| it["dir"] == "out").count() as u64) < switches(truth));
}

#[test]
fn a_long_sleep_has_its_call_and_its_role() {
    require!(ebpf);
    let trace = light("").trace(target("four_threads"), &["300"]);
    // A wake-up that was meant for an earlier futex can split a sleep in two, so threads are counted.
    let sleeps = trace.calls("clock_nanosleep");
    let sleepers: BTreeSet<_> = sleeps.iter().map(|sleep| sleep["tid"].int()).collect();
    assert_eq!(sleepers.len(), 4, "{sleeps:#?}");
    assert!(sleeps.iter().all(|sleep| sleep["ret"].is_null()), "{sleeps:#?}");
    assert!(trace.calls("futex").iter().any(|call| call["role"] == "join"));
    assert_eq!(trace.of_type("spawn").len(), 4);
    assert!(trace.calls("getpid").is_empty());
}

#[test]
fn a_deadlock_is_proven_launched_and_from_a_recording() {
    require!(ebpf);
    for scene in ["twice", "join", "ring"] {
        let program = fixture_built("lock_scenes", Build::Plain);
        let report = light("").report_when(program, &[scene], has_proven(1));
        assert_eq!(blamed(report.finding("deadlock")), culprits(&report.run));
    }
}

#[test]
fn so_is_one_that_began_before_the_trace() {
    require!(ebpf);
    let program = Running::start(Command::new(target("deadlock")).arg("300"));
    until("the deadlock", || process::asleep_on_futexes(program.pid()) == 4);
    let pid = program.pid().to_string();
    let report = Report::of(light("--duration 1s").run(&["report", "--json"], ["-p", &pid]));
    assert_eq!(blamed(report.finding("deadlock")).len(), 2);
}

#[test]
fn a_holder_that_sleeps_is_named_with_its_function() {
    require!(ebpf);
    let report = light("").report(fixture("lock_scenes"), &["mutex"]);
    let finding = report.finding("long-hold");
    assert_eq!(blamed(finding), culprits(&report.run));
    assert!(finding["message"].text().contains("refresh_prices"), "{finding:#}");
}

#[test]
fn a_blocked_worker_and_a_leak_are_found_and_their_twins_are_not() {
    require!(ebpf);
    let listed = Run::of(&mut Command::new(planted())).stdout;
    for kind in ["blocking-in-async", "memory-growth"] {
        let mut rows = listed.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let [name, _, function] = rows.find(|row| row[1] == kind).unwrap()[..] else { panic!() };
        let report = light("").report(planted(), &[name]);
        let finding = report.finding(kind);
        assert!(finding.to_string().contains(function), "{finding:#}");
        let twin = light("").report(planted(), &[name, "healthy"]);
        assert!(!twin.kinds_of_finding().contains(&kind), "{:#}", twin.json["findings"]);
    }
}

#[test]
fn a_caught_panic_has_its_place_and_its_count_even_stripped() {
    require!(ebpf);
    require!(root);
    for program in [planted(), planted_built(Build::Shipped)] {
        let report = light("").report(&program, &["panic_in_task"]);
        let (finding, printed) = (report.finding("panic"), &report.run.stderr);
        let place = printed.lines().find_map(|line| line.split_once("panicked at ")).unwrap().1;
        let (file_and_line, _column) = place.trim_end_matches(':').rsplit_once(':').unwrap();
        assert!(finding["message"].text().contains(file_and_line), "{finding:#}");
        let count = match printed.matches("panicked at").count() {
            1 => "once".into(),
            count => format!(" {count} times"),
        };
        assert!(finding["evidence"][0].text().contains(&count), "{finding:#}");
        let twin = light("--fail-on panic").report(&program, &["panic_in_task", "healthy"]);
        assert!(twin.run.status.success(), "{}", twin.run.stderr);
    }
}

#[test]
fn every_output_says_what_was_not_seen() {
    require!(ebpf);
    let recording = light("").record(target("hello_thread"), &[]).output;
    let output = |verb: &str| {
        let verb: Vec<_> = verb.split_whitespace().collect();
        String::from_utf8_lossy(&Tracer::new("").replay(&verb, &recording).output).into_owned()
    };
    for verb in ["", "report", "report --json", "export --format html", "export --format perfetto"]
    {
        assert!(output(verb).contains("calls show only where a thread sleeps"), "{verb}");
    }
    assert!(output("--format jsonl").lines().next().unwrap().contains(r#""light":true"#));
}

#[test]
fn a_check_that_it_cannot_make_fails() {
    require!(ebpf);
    for (check, status) in
        [("--fail-on connection-leak", 3), ("--budget calls=1000000", 3), ("--fail-on deadlock", 0)]
    {
        let run = light(check).run(&["report"], [target("hello_thread")]);
        assert_eq!(run.status.code(), Some(status), "{check}: {}", run.stderr);
        assert_eq!(run.stderr.contains("--light sees few calls"), status == 3, "{}", run.stderr);
    }
}

#[test]
fn options_that_need_every_call_are_refused() {
    for options in ["-c", "--faults", "--polls", "-y", "-e %fault", "--backend ptrace"] {
        let run = Run::of(&mut Folder::new().command(&format!("tracer --light {options} true")));
        assert!(run.status.code() == Some(2) && run.stderr.contains("--light"), "{}", run.stderr);
    }
}

#[test]
fn the_run_queue_profile_stays_within_the_kernels_count() {
    require!(ebpf);
    let report = light("").report(target("reuse"), &["20000", "channel"]);
    let in_all: u64 = report.json["threads"].list().iter().map(|it| it["runnable_ns"].int()).sum();
    let profiled = report.json["sampling"]["runnable_ns"].int();
    assert!((1..=in_all + in_all / 20).contains(&profiled), "{profiled} of {in_all}");
}

#[test]
fn a_library_that_takes_anothers_place_is_not_mistaken_for_it() {
    require!(ebpf);
    let library = |name| c_program("spinning_plugin", &format!("cc -shared -fPIC -DSPIN={name}"));
    let [first, other] = ["first", "other"].map(|name| library(name).display().to_string());
    let report = light("--sample-rate 499")
        .report(c_program("plugin_host", "cc"), &["in-turn", &first, &other, &first]);
    let loaded = report.run.truth("loaded");
    assert_eq!(loaded[0]["addr"], loaded[1]["addr"]);
    let time_in = |function| {
        let row = report.json["profile"].list().iter().find(|row| row["function"] == function);
        row.map_or(0, |row| row["self_ns"].int()) as f64
    };
    let ratio = time_in("first") / time_in("other");
    assert!((1.5..2.7).contains(&ratio), "{ratio}");
}

#[test]
fn an_abort_in_the_first_moment_has_its_stack() {
    require!(ebpf);
    let report = light("").report(c_program("crashes", "cc"), &["abort"]);
    let stack = report.finding("crash")["stack"].list();
    assert!(stack.iter().any(|frame| frame["function"] == "gives_up"), "{stack:?}");
}
