//! Switches and times, against the kernel's own counters as each thread read them.

use crate::support::{Json, Report, Trace, Tracer, Value, c_program, target};

/// A report, and the events that it was made from.
fn both(program: std::path::PathBuf, args: &[&str]) -> (Vec<Value>, Report, Trace) {
    let run = Tracer::ebpf("--buffer-size 64M").record(program, args);
    let (report, trace) = run.report_and_events();
    let truth = run.truth("sched").into_iter().chain(run.truth("switches")).collect();
    (truth, report, trace)
}

fn agrees_with_the_kernel(program: std::path::PathBuf, args: &[&str], threads: usize) {
    let (truths, report, trace) = both(program, args);
    assert_eq!((truths.len(), &report.json["lost"]), (threads, &Value::from(0)));
    // The first thread also ran before the trace began.
    for truth in truths.iter().filter(|truth| truth["tid"] != truth["pid"]) {
        let thread = report.json["threads"]
            .list()
            .iter()
            .find(|thread| thread["tid"] == truth["tid"])
            .unwrap();
        let own: Vec<_> =
            trace.events.iter().filter(|event| event["tid"] == truth["tid"]).collect();
        let reads_a_counter = |event: &&Value| {
            event["name"] == "getrusage"
                || event["args"][1].as_str().is_some_and(|path| path.contains("schedstat"))
        };
        let last_reads = own.iter().rposition(reads_a_counter).unwrap();
        let first_read = own[..last_reads]
            .iter()
            .rposition(reads_a_counter)
            .filter(|&at| last_reads - at < 20)
            .unwrap_or(last_reads);
        let afterwards = &own[first_read..];
        let switches = |reason: &str| {
            afterwards.iter().filter(|event| event["reason"] == reason).count() as u64
        };
        let time = afterwards[afterwards.len() - 1]["ts"].int() - afterwards[0]["ts"].int();
        // The kernel brings a running thread's time up to date only at each tick.
        const TICK: u64 = 4_000_000;
        for (key, later) in [
            ("voluntary", switches("blocked")),
            ("involuntary", switches("preempted")),
            ("running_ns", time + TICK),
            ("runnable_ns", time),
        ] {
            if let Some(said) = truth[key].as_u64() {
                let allowed = said - said / 50..=said + said / 50 + later;
                assert!(
                    allowed.contains(&thread[key].int()),
                    "{key} {} is not in {allowed:?}: {truth}",
                    thread[key]
                );
            }
        }
    }
}

#[test]
fn a_sleeper_a_yielder_and_two_spinners_on_one_cpu() {
    require!(ebpf);
    agrees_with_the_kernel(c_program("awkward", "cc"), &["switches", "200"], 4);
}

#[test]
fn preemption_counts_as_run_queue_wait() {
    require!(ebpf);
    agrees_with_the_kernel(target("oversub"), &["64", "10"], 64);
}

#[test]
fn many_short_sleeps_add_up() {
    require!(ebpf);
    agrees_with_the_kernel(target("reuse"), &["3000", "channel"], 2);
}

#[test]
fn the_idle_task_adds_nothing() {
    require!(ebpf);
    let (_, report, trace) = both(target("four_threads"), &["300"]);
    assert!(trace.events.iter().all(|event| event["tid"] != 0 && event["by"] != 0));
    for thread in &report.json["threads"].list()[1..] {
        assert_eq!(thread["blocked_on"][0]["on"], "clock_nanosleep");
        let accounted: u64 = ["on_cpu_ns", "blocked_ns"].map(|key| thread[key].int()).iter().sum();
        let sleep = trace
            .calls("clock_nanosleep")
            .into_iter()
            .find(|call| call["tid"] == thread["tid"])
            .unwrap();
        let (began, ended) = (
            thread["began_ns"].int(),
            trace.events.iter().rfind(|event| event["tid"] == thread["tid"]).unwrap()["ts"].int(),
        );
        assert!(accounted <= ended - began, "{thread}");
        assert!(
            thread["blocked_on"][0]["time_ns"].int().abs_diff(sleep["dur"].int())
                < sleep["dur"].int() / 2,
            "{thread} {sleep}"
        );
    }
}

#[test]
fn the_switches_in_a_trace_add_up_to_its_report() {
    require!(ebpf);
    let (_, report, trace) = both(target("oversub"), &["8", "10"]);
    assert_eq!(report.json["threads"].list().len(), 9);
    for thread in &report.json["threads"].list()[1..] {
        let switches: Vec<_> = trace
            .of_type("switch")
            .into_iter()
            .filter(|switch| switch["tid"] == thread["tid"])
            .collect();
        assert!(!switches.is_empty(), "{thread}");
        assert!(switches.chunks(2).all(|pair| pair[0]["dir"] == "in" && pair[1]["dir"] == "out"));
        assert_eq!(
            switches.chunks(2).map(|pair| pair[1]["ts"].int() - pair[0]["ts"].int()).sum::<u64>(),
            thread["on_cpu_ns"].int()
        );
    }
}
