//! Resident memory, against what the program reads of itself.

use std::process::Command;

use crate::support::{Folder, Json, Report, Run, Running, Tracer, c_program, has_ebpf};

const MIB: u64 = 1 << 20;

fn tracers(options: &str) -> Vec<Tracer> {
    let mut tracers = Tracer::each(options);
    tracers.extend(has_ebpf().then(|| Tracer::ebpf(&format!("--light {options}"))));
    tracers
}

fn peak(report: &Report) -> u64 {
    report.json["processes"][0]["peak_resident_bytes"].int()
}

#[test]
fn a_peak_at_the_very_end_counts() {
    for tracer in tracers("") {
        for ending in ["exit", "kill", "exec"] {
            let report = tracer.report(c_program("peak", "cc"), &["100", ending]);
            let truth = report.run.truth("peak")[0]["bytes"].int();
            assert!(peak(&report).abs_diff(truth) < 4 * MIB, "{ending}: {}", peak(&report));
        }
    }
}

#[test]
fn a_peak_from_before_the_trace_does_not() {
    require!(root);
    let mut program = Running::start(Command::new(c_program("peak", "cc")).args(["100", "wait"]));
    program.line_with("ready");
    for tracer in tracers("--duration 300ms") {
        let run = tracer.run(&["report", "--json"], ["-p", &program.pid().to_string()]);
        assert!((1..10 * MIB).contains(&peak(&Report::of(run))));
    }
}

#[test]
fn an_unchanged_program_keeps_its_budget_and_a_grown_one_does_not() {
    let (program, folder) = (c_program("peak", "cc"), Folder::new());
    let baseline = folder.path().join("baseline");
    for tracer in tracers("") {
        std::fs::write(&baseline, tracer.record(&program, &["0", "exit"]).output).unwrap();
        let verb =
            ["report", "--baseline", baseline.to_str().unwrap(), "--budget", "peak-resident=+10%"];
        for (mib, status) in [("0", 0), ("0", 0), ("0", 0), ("8", 3)] {
            let run = tracer.run(&verb, [program.to_str().unwrap(), mib, "exit"]);
            assert_eq!(run.status.code(), Some(status), "{}", run.stderr);
        }
    }
}

/// Reading `smaps` would hold the program's page faults up for as long as a walk of its largest area takes.
#[test]
fn resident_memory_is_counted_without_smaps() {
    require!(ebpf);
    require!(tool "strace");
    let folder = Folder::new();
    let line = "strace -f -b execve -e trace=openat -o opened tracer report --json -o report";
    let run = Run::of(folder.command(line).arg(c_program("peak", "cc")).args(["100", "keep"]));
    assert!(folder.read("opened").contains("pagemap") && !folder.read("opened").contains("smaps"));
    let report = Report::of(Run::that_wrote(&folder.path().join("report")));
    let counted = report.json["memory"][0]["resident"]["bytes"].int();
    // On a busy machine the last sample may come before the memory does.
    assert!(counted < run.truth("peak")[0]["bytes"].int() + 2 * MIB, "{counted}");
}
