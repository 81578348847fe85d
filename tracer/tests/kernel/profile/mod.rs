//! The profile, against a program that times its own functions.

mod exports;
mod names;
mod pools;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{
    Folder, Json, Report, Run, Running, Tracer, Value, backends, c_program, has_perf, process,
    rust_program, target, until,
};

const COMPUTING: [&str; 3] = ["hash_password", "render_page", "parse_request"];

fn release() -> PathBuf {
    rust_program("timed_functions", "-O")
}

/// What the program has printed of a function.
pub fn truth(run: &Run, function: &str) -> f64 {
    let line = run.stdout.lines().find_map(|line| line.strip_prefix(function));
    line.unwrap_or_else(|| panic!("{}{}", run.stdout, run.stderr)).trim().parse().unwrap()
}

fn row<'a>(report: &'a Value, function: &str) -> &'a Value {
    let is_it = |row: &&Value| row["name"].text().ends_with(function);
    report["profile"]
        .list()
        .iter()
        .find(is_it)
        .unwrap_or_else(|| panic!("no {function} in {}", report["profile"]))
}

/// Each share must be within 3 points, and 98% of stacks whole.
pub fn check_shares(report: &Value, program: &Run) {
    let sampling = &report["sampling"];
    check_shares_of(sampling["cpu_ns"].int(), report, program);
    assert!(sampling["cut"].int() * 50 <= sampling["samples"].int(), "{sampling}");
}

fn check_shares_of(all_ns: u64, report: &Value, program: &Run) {
    let whole: f64 = COMPUTING.iter().map(|function| truth(program, function)).sum();
    for function in COMPUTING {
        let seen = row(report, function)["total_ns"].int() as f64 / all_ns as f64;
        let real = truth(program, function) / whole;
        println!("{function}: {:.1}% against {:.1}%", 100.0 * seen, 100.0 * real);
        assert!((seen - real).abs() <= 0.03, "{function}: {seen} against {real}");
    }
}

fn run(folder: &Folder, line: &str) -> Run {
    let run = Run::of(&mut folder.command(line));
    assert!(run.status.success(), "{line}: {}", run.stderr);
    run
}

/// A folder with a stripped `app`, which has a link to `elsewhere/app.debug`.
fn stripped_copy(program: &Path) -> Folder {
    let folder = Folder::new();
    std::fs::create_dir(folder.path().join("elsewhere")).unwrap();
    run(&folder, &format!("objcopy --only-keep-debug {} elsewhere/app.debug", program.display()));
    run(
        &folder,
        &format!(
            "objcopy --strip-all --add-gnu-debuglink=elsewhere/app.debug {} app",
            program.display()
        ),
    );
    folder
}

#[test]
fn shares_are_right_in_release_debug_musl_and_stripped_builds() {
    require!(ebpf);
    require!(tool "musl-gcc");
    let folder = stripped_copy(&rust_program("timed_functions", "-O -g"));
    std::fs::rename(folder.path().join("elsewhere/app.debug"), folder.path().join("app.debug"))
        .unwrap();
    let debug = rust_program("timed_functions", "-g");
    for program in [
        release(),
        debug,
        c_program("timed_functions", "musl-gcc -static"),
        folder.path().join("app"),
    ] {
        let report = Tracer::ebpf("").report(&program, &[]);
        println!("{}: {}", program.display(), report.json["sampling"]);
        check_shares(&report.json, &report.run);
    }
}

#[test]
fn a_release_binary_has_its_hot_function_its_sleep_and_its_calls_named() {
    require!(has_perf(), "perf events are not allowed");
    for (tracer, &backend) in Tracer::each("").iter().zip(backends()) {
        let recorded = tracer.record(release(), &[]);
        let (report, _) = recorded.report_and_events();
        check_shares(&report.json, &recorded);
        let finding = report.finding("on-cpu");
        assert!(finding["message"].text().contains("timed_functions::hash_password"), "{finding}");

        let sleeper = row(&report.json, "wait_for_disk");
        let slept = sleeper["blocked_ns"].int() + sleeper["runnable_ns"].as_u64().unwrap_or(0);
        // Under ptrace the program's figure includes its waits for the tracer, which are long on a busy
        // machine. All that is sure there is the sleep of 5 ms that it asks for in each round.
        let said = truth(&recorded, "wait_for_disk");
        let rounds = truth(&recorded, "read_config");
        let least = if backend == "ptrace" { rounds * 5e6 } else { said };
        assert!(
            (0.7 * least..1.02 * said).contains(&(slept as f64))
                && sleeper["blocked_on"] == "clock_nanosleep",
            "{said}: {sleeper}"
        );
        let is_open = |site: &&Value| {
            site["name"] == "openat" && site["site"] == "timed_functions::read_config"
        };
        let opens = report.json["call_sites"].list().iter().find(is_open).unwrap();
        assert!(
            (opens["calls"].int() as f64 - rounds).abs() <= (0.08 * rounds).max(12.0),
            "{opens}"
        );
        let slowest = report.json["slowest"].list();
        // On a busy machine, calls that were preempted may all have taken longer than its sleeps.
        let is_crowded_out =
            slowest.len() >= 16 && slowest.iter().all(|call| call["duration_ns"].int() > 5_000_000);
        assert!(
            is_crowded_out
                || slowest.iter().any(|call| call["site"] == "timed_functions::wait_for_disk"),
            "{slowest:?}"
        );
    }
}

/// Under emulation a program takes long to start, so this compares the functions only with each other.
#[test]
fn shares_are_right_on_this_kernel() {
    require!(has_perf(), "perf events are not allowed");
    for tracer in Tracer::each("") {
        let report = tracer.report(release(), &[]);
        let times = COMPUTING.map(|function| row(&report.json, function)["total_ns"].int());
        let all_ns = times.iter().sum();
        check_shares_of(all_ns, &report.json, &report.run);
        assert!(row(&report.json, "timed_functions::main")["total_ns"].int() >= all_ns / 100 * 98);
    }
}

#[test]
fn a_program_that_mostly_waits_has_no_hot_function() {
    for tracer in Tracer::each("") {
        let report = tracer.report("sh", &["-c", &format!("{} 4; sleep 1", release().display())]);
        assert!(!report.kinds_of_finding().contains(&"on-cpu"), "{}", report.json["findings"]);
    }
}

#[test]
fn attaching_profiles_a_running_program() {
    require!(ebpf);
    let program = Running::start(Command::new(release()).arg("100000"));
    let pid = program.pid().to_string();
    for tracer in Tracer::each("--duration 1s") {
        let report = Report::of(tracer.run(&["report", "--json"], ["-p", &pid]));
        assert_eq!(report.json["profile"][0]["name"], "timed_functions::hash_password");
    }
}

#[test]
fn threads_that_were_stuck_before_the_trace_have_their_blocked_time() {
    require!(ebpf);
    // By default it ends itself after 5 s, and under emulation attaching can take that long.
    let program = Running::start(Command::new(target("deadlock")).arg("300"));
    until("the deadlock", || process::asleep_on_futexes(program.pid()) == 4);
    let report = Report::of(
        Tracer::ebpf("--duration 500ms")
            .run(&["report", "--json"], ["-p", &program.pid().to_string()]),
    );
    let stuck = report.json["profile"].list().iter().filter(|row| row["blocked_on"] == "mutex");
    let blocked: u64 = stuck.map(|row| row["blocked_ns"].int()).sum();
    let both = 2 * report.json["duration_ns"].int();
    assert!((both * 7 / 10..=both).contains(&blocked), "{}", report.json["profile"]);
}

#[test]
fn a_rate_of_zero_is_no_profile_and_an_export_says_so() {
    let recorded = Tracer::new("--sample-rate 0").record("true", &[]);
    assert!(recorded.report_and_events().0.json["profile"].is_null());
    let folder = Folder::new();
    std::fs::write(folder.path().join("a.trec"), recorded.output).unwrap();
    let export = Run::of(&mut folder.command("tracer export -o a.svg --from a.trec"));
    assert!(
        !export.status.success() && export.stderr.contains("--sample-rate"),
        "{}",
        export.stderr
    );
}

#[test]
fn only_calls_that_are_slower_than_asked_are_shown() {
    for tracer in Tracer::each("--slower-than 300ms -e clock_nanosleep") {
        let trace = tracer.trace("sh", &["-c", "sleep 0.001; sleep 0.4"]);
        assert_eq!(trace.of_type("syscall").len(), 1, "{:?}", trace.events);
    }
}
