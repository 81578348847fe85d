use nix::sys::signal::Signal;

use super::*;
use crate::support::{process, tracer, until};

#[test]
fn every_spawn_wake_and_poll_is_seen_in_every_build() {
    require!(ebpf);
    for program in every_build() {
        let trace = Tracer::ebpf("--polls -e trace=none").trace(&program, &["yields", "500"]);
        let yielder = ids(&trace.run, "yielder")[0];
        let steps: Vec<_> =
            trace.of_type("task").into_iter().filter(|step| step["target"] == yielder).collect();
        let count = |name: &str| steps.iter().filter(|step| step["step"] == name).count();
        assert_eq!(["spawn", "wake", "poll"].map(count), [1, 500, 501], "{program:?}");
        // The program may exit before the last poll has returned.
        assert!(count("poll-end") >= 500);
        assert!(
            steps[0]["site"].text().contains("ids")
                || steps[0]["site"].text().contains("tokio_tasks"),
            "{}",
            steps[0]
        );
        assert!(
            steps
                .iter()
                .filter(|step| step["step"] == "poll")
                .all(|poll| poll["waited"].is_u64() && poll["task"] == yielder)
        );
    }
}

/// Under this name the kernel passes for one whose return probes kill a program with a seccomp filter.
#[test]
#[cfg(target_arch = "x86_64")]
fn polls_end_without_return_probes_too() {
    require!(ebpf);
    let folder = Folder::new();
    let line = "setarch --uname-2.6 tracer --polls -e trace=none --format jsonl -o out";
    for program in every_build() {
        let run =
            Run::of(folder.command(line).env("TRUTH", "1").arg(&program).args(["yields", "500"]));
        let (yielder, trace) = (
            ids(&run, "yielder")[0],
            crate::support::Trace::of(Run::that_wrote(&folder.path().join("out"))),
        );
        let steps = || trace.of_type("task").into_iter().filter(|step| step["target"] == yielder);
        let count = |name: &str| steps().filter(|step| step["step"] == name).count();
        assert!(count("spawn") == 1 && (500..=501).contains(&count("poll-end")), "{program:?}");
    }
}

#[test]
fn the_histograms_have_the_polls_that_the_program_makes_long() {
    require!(ebpf);
    let report = Tracer::ebpf("--polls").report(program(), &["computes-alone"]);
    let runtime = &report.json["runtimes"][0];
    assert!(runtime["poll_time"]["max_ns"].int() >= 100_000_000, "{runtime}");
    let long = runtime["poll_time"]["buckets"]
        .list()
        .iter()
        .filter(|bucket| bucket["below_ns"].int() > 100_000_000);
    assert!(long.map(|bucket| bucket["count"].int()).sum::<u64>() >= 4);
    assert!(runtime["wake_to_poll"]["count"].int() > 4);
}

#[test]
fn a_tracer_that_is_killed_leaves_the_program_running() {
    require!(ebpf);
    let (running, folder) = (staying("cycles"), Folder::new());
    let mut command = tracer();
    command
        .args(["--polls", "-p", &running.pid().to_string(), "-o"])
        .arg(folder.path().join("out"));
    let mut tracer = Running::start(&mut command);
    until("a poll", || folder.read("out").contains("poll-end"));
    tracer.signal(Signal::SIGKILL);
    tracer.wait();
    let switches = || -> u64 {
        let counts = process::of_each_thread(running.pid(), "schedstat");
        counts
            .iter()
            .map(|line| line.split_whitespace().nth(2).unwrap().parse::<u64>().unwrap())
            .sum()
    };
    let before = switches();
    until("the program to go on", || switches() > before + 200);
}

#[test]
fn ptrace_says_that_it_has_no_polls() {
    let run = Run::of(tracer().args(["--polls", "--backend", "ptrace", "true"]));
    assert!(!run.status.success() && run.stderr.contains("uprobes"), "{}", run.stderr);
}
