//! Censuses of heaps, against what the programs say of themselves.

use std::path::PathBuf;
use std::process::Command;

use crate::support::{
    Build, Json, Report, Running, Tracer, Value, fixture, fixture_built, process,
};

/// The allocator's name, the program, and what to preload into it.
fn allocators() -> Vec<(&'static str, PathBuf, String)> {
    let library = |name| format!("/usr/lib/{}-linux-gnu/lib{name}.so.2", std::env::consts::ARCH);
    vec![
        ("glibc", fixture("heaps"), String::new()),
        ("jemalloc", fixture("heaps"), library("jemalloc")),
        ("mimalloc", fixture("heaps"), library("mimalloc")),
        ("mimalloc", fixture("heaps_on_mimalloc"), String::new()),
    ]
}

fn has_libraries() -> bool {
    allocators().iter().all(|(.., library)| library.is_empty() || PathBuf::from(library).exists())
}

fn is_near(found: &Value, truth: &Value) -> bool {
    found.int().abs_diff(truth.int()) <= truth.int() / 20
}

fn names(stack: &Value, function: &str) -> bool {
    stack
        .list()
        .first()
        .is_some_and(|frame| frame["function"].as_str().is_some_and(|it| it.ends_with(function)))
}

/// Attaches to a scene, and returns its truth too.
fn attach(tracer: &Tracer, command: &mut Command) -> (Report, Value) {
    let mut running = Running::start(command);
    let truth = serde_json::from_str(&running.line_with("truth")).unwrap();
    let subject = ["--duration", "1500ms", "-p", &running.pid().to_string()].map(String::from);
    (Report::of(tracer.run(&["report", "--json"], subject)), truth)
}

/// `HEAP_PROGRAMS` says how many seeds to try with each allocator.
#[test]
fn each_kind_of_root_has_its_bytes_on_each_allocator() {
    require!(ebpf);
    require!(has_libraries(), "jemalloc or mimalloc is not installed");
    let seeds = std::env::var("HEAP_PROGRAMS").map_or(1, |it| it.parse().unwrap());
    let (mut tried, mut misses) = (0, Vec::new());
    for (seed, (allocator, program, library)) in (0..seeds).flat_map(|_| allocators()).enumerate() {
        let mut command = Command::new(program);
        let (report, truth) = attach(
            &Tracer::ebpf(""),
            command.args(["owners", &seed.to_string()]).env("LD_PRELOAD", library),
        );
        let heap = &report.json["heap"][0];
        assert!(
            heap["allocator"] == allocator && is_near(&heap["live_bytes"], &truth["live"]),
            "{seed}: {truth} {heap:#}"
        );
        for (root, bytes) in truth["owners"].as_object().unwrap() {
            let owners = heap["owners"].list().iter().filter(|it| it["root"].text().contains(root));
            let found: u64 = owners.map(|it| it["bytes"].int()).sum();
            tried += 1;
            misses.extend(
                (found.abs_diff(bytes.int()) > bytes.int() / 8)
                    .then(|| format!("{seed}, {root}: {}", heap["owners"])),
            );
        }
    }
    println!("{} of {tried} owners are right", tried - misses.len());
    assert!(misses.len() <= tried / 20, "{misses:#?}");
}

#[test]
fn the_leak_is_blamed_and_not_the_cache_that_touches_the_pages() {
    require!(ebpf);
    for tracer in Tracer::each("").into_iter().chain([Tracer::ebpf("--light")]) {
        let is_named = |report: &Report| {
            report.json["findings"][0]["message"]
                .as_str()
                .is_some_and(|it| it.contains("AUDIT_LOG"))
        };
        let report = tracer.report_when(fixture("heaps"), &["leak"], is_named);
        assert!(
            names(&report.finding("memory-growth")["stack"], "audit"),
            "{:#}",
            report.json["findings"]
        );
        let owner = |name| {
            report.json["heap"][0]["owners"]
                .list()
                .iter()
                .find(|it| it["root"].text().ends_with(name))
                .unwrap()
        };
        assert!(
            names(&owner("AUDIT_LOG")["allocated_in"], "make_record"),
            "{:#}",
            owner("AUDIT_LOG")
        );
        assert_eq!(owner("PAGE_CACHE")["bytes_per_second"], 0);
    }
}

#[test]
fn a_stripped_program_has_its_owner_and_what_it_has_forgotten() {
    require!(ebpf);
    for (scene, words) in [("leak", "held by a static"), ("forget", "that nothing points to")] {
        let has_it = |report: &Report| {
            report.json["findings"][0]["message"].as_str().is_some_and(|it| it.contains(words))
        };
        let report =
            Tracer::ebpf("").report_when(fixture_built("heaps", Build::Shipped), &[scene], has_it);
        assert_eq!(report.kinds_of_finding(), ["memory-growth"]);
    }
}

#[test]
fn freed_and_unused_memory_are_faults_and_their_look_alikes_are_not() {
    require!(ebpf);
    for (scene, expected) in [
        ("fragments", &["memory-retained"][..]),
        ("burst", &["unused-capacity"]),
        ("full", &[]),
        ("cache", &[]),
    ] {
        let (report, _) = attach(&Tracer::ebpf(""), Command::new(fixture("heaps")).arg(scene));
        assert_eq!(report.kinds_of_finding(), expected, "{scene}");
        assert!(report.json["answers"].list().iter().any(|it| it["about"] == "memory"), "{scene}");
    }
}

#[test]
fn a_census_makes_no_page_resident_and_shows_in_every_view() {
    require!(ebpf);
    let mut running = Running::start(Command::new(fixture("heaps_on_mimalloc")).arg("full"));
    running.line_with("truth");
    let before = process::anonymous_kib(running.pid());
    let subject = ["--duration", "1s", "-p", &running.pid().to_string()].map(String::from);
    let recording = Tracer::ebpf("").run(&["record"], subject).output;
    assert!(process::anonymous_kib(running.pid()) <= before + 64);
    let text =
        |verb: &[&str]| String::from_utf8(Tracer::new("").replay(verb, &recording).output).unwrap();
    for verb in [
        &["report"][..],
        &["report", "--only", "heap"],
        &["export", "--format", "folded", "--weight", "live"],
        &["export", "--format", "html"],
    ] {
        assert!(text(verb).contains("SAMPLES"), "{verb:?}");
    }
    let regions =
        Report::of(Tracer::new("").replay(&["report", "--json"], &recording)).json["regions"]
            .take();
    assert!(
        regions.list().iter().any(|it| it["role"] == "allocator" && it.size() >= 64 << 20),
        "{regions:#}"
    );
    for (limit, status) in [("live-heap=60M", 3), ("live-heap=70M", 0)] {
        assert_eq!(
            Tracer::new("").replay(&["report", "--budget", limit], &recording).status.code(),
            Some(status)
        );
    }
}
