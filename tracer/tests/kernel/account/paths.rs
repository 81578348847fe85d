//! Critical paths, against those that seeded programs print.

use super::{is_in, time_of};
use crate::support::{Json, Recording, Report, Tracer, fixture, has_perf};

/// The report, and the program's own steps, the largest first.
fn run(tracer: &Tracer, args: &[&str]) -> (Report, Vec<(u64, String)>) {
    let report = tracer.report(fixture("critical_paths"), args);
    let truth = report.run.truth("step");
    let mut steps: Vec<_> =
        truth.iter().map(|it| (it["time_ns"].int(), it["name"].text().to_owned())).collect();
    steps.sort_unstable_by(|one, other| other.cmp(one));
    (report, steps)
}

/// A machine that is busy makes the wait for a CPU the largest step, which the program cannot know. Of
/// two steps that are within a tenth of each other, either may come first.
fn is_right(tracer: &Tracer, seed: u64) -> bool {
    let (report, truth) = run(tracer, &[&seed.to_string()]);
    let (path, whole) = (report.json["critical_path"].list(), report.json["duration_ns"].int());
    assert!(time_of(path, |_| true).abs_diff(whole) <= whole / 50, "seed {seed}: {path:#?}");
    let time_in = |name: &str| time_of(path, |step| is_in(step, name));
    let (time, _) = truth.iter().max_by_key(|(_, name)| time_in(name)).unwrap();
    let first = path.iter().find(|step| step["doing"] != "queued").unwrap();
    let is_right = *time >= truth[0].0 / 10 * 9 && truth.iter().any(|(_, name)| is_in(first, name));
    if !is_right {
        let answers: Vec<_> =
            report.json["answers"].list().iter().map(|it| it["message"].text()).collect();
        println!("seed {seed}: {truth:?} {answers:#?}");
    }
    is_right
}

#[test]
fn the_steps_add_up() {
    require!(ebpf);
    (0..4).for_each(|seed| _ = is_right(&Tracer::ebpf(""), seed));
}

/// The programs' own figures leave out their waits for a CPU, so this needs the machine to itself.
#[test]
#[ignore = "cargo xtask verify runs it"]
fn the_largest_step_is_the_programs_own() {
    require!(ebpf);
    let count = std::env::var("PATH_PROGRAMS").map_or(8, |count| count.parse().unwrap());
    let right = (0..count).filter(|&seed| is_right(&Tracer::ebpf(""), seed)).count() as u64;
    println!("the largest step is right in {right} of {count}");
    assert!(count - right <= count.div_ceil(100));
}

#[test]
fn light_and_ptrace_follow_joins_channels_and_children_too() {
    require!(ebpf);
    require!(has_perf(), "perf events are not allowed");
    for tracer in [Tracer::ebpf("--light"), Tracer::ptrace("")] {
        let report = tracer.report("sh", &["-c", "(sleep 0.1 & sleep 0.6; wait); sleep 0.1"]);
        let first = &report.json["critical_path"][0];
        assert_eq!(first["doing"], "sleep", "{:#}", report.json["critical_path"]);
        assert!(
            time_of(report.json["critical_path"].list(), |it| it["doing"] == "sleep")
                >= 650_000_000
        );
    }
}

#[test]
#[ignore = "it compares two runs' times; run it on a quiet machine"]
fn removing_the_largest_step_saves_what_the_report_says() {
    require!(ebpf);
    for seed in (0..20).map(|seed: u64| seed.to_string()) {
        let (before, truth) = run(&Tracer::ebpf(""), &[&seed]);
        let said = time_of(before.json["critical_path"].list(), |step| is_in(step, &truth[0].1));
        let (after, rest) = run(&Tracer::ebpf(""), &[&seed, &truth[0].1]);
        let saved =
            before.json["duration_ns"].int().saturating_sub(after.json["duration_ns"].int());
        // Where another branch becomes the longest, no report of the first run could know how long.
        let has_same_path = rest.iter().all(|(time, name)| {
            *time < 5_000_000
                || truth.iter().any(|it| it.1 == *name && it.0.abs_diff(*time) < time / 10)
        });
        println!("seed {seed}: said {said}, saved {saved}, by the same path: {has_same_path}");
        assert!(!has_same_path || said.abs_diff(saved) <= said / 100 * 15);
    }
}

#[test]
fn every_view_has_the_path() {
    let recording = Recording::stored("silent_peer");
    let text = String::from_utf8(Tracer::new("").replay(&["report"], &recording.0).output).unwrap();
    assert!(text.contains("% of the run is waiting for tcp to 127.0.0.1"), "{text}");
    for format in ["perfetto", "html"] {
        let export = String::from_utf8_lossy(&recording.export(format, "")).into_owned();
        assert!(
            export.contains("critical path") && export.contains("waiting for tcp to"),
            "{format}"
        );
    }
    let awaits =
        String::from_utf8(Recording::stored("too_few_permits").export("folded", "--weight await"))
            .unwrap();
    assert!(
        awaits
            .lines()
            .any(|it| it.contains("query_database") && it.contains(";[waiting for a semaphore] ")),
        "{awaits}"
    );
}
