//! Events from every CPU come out whole, and causes before their effects. The program has a thread on
//! each CPU that there is, so `cargo xtask vm-test --cpus 12` also covers CPUs that share a ring.

use std::collections::{HashMap, HashSet};

use crate::support::{Json, Trace, Tracer, Value, c_program};

#[test]
fn a_relay_over_every_cpu_keeps_its_order_and_its_counts() {
    require!(ebpf);
    let trace = Tracer::ebpf("--buffer-size 64M").trace(c_program("relay", "cc"), &[]);
    assert!(trace.run.status.success(), "{}", trace.run.stderr);
    let mut runners = trace.run.truth("runner");
    runners.sort_by_key(|runner| runner["place"].int());
    let cpus: HashSet<_> = runners.iter().map(|runner| runner["cpu"].int()).collect();
    assert!(cpus.len() >= std::thread::available_parallelism().unwrap().get(), "{cpus:?}");

    hops_are_in_order(&trace, &runners);
    turns_on_a_cpu_never_overlap(&trace);
    for (place, runner) in runners.iter().enumerate() {
        let own: Vec<_> =
            trace.events.iter().filter(|event| event["tid"] == runner["tid"]).collect();
        counts_are_exact(&own, runner);
        stays_on_its_cpu(&own, runner);
        let previous = &runners[(place + runners.len() - 1) % runners.len()];
        is_woken_before_it_runs(&own, previous);
    }
}

fn hops_are_in_order(trace: &Trace, runners: &[Value]) {
    let mut hops = trace.calls("lseek");
    // Printing a truth line seeks too.
    hops.retain(|call| call["args"][0] == "-1");
    assert_eq!(hops.len() as u64, runners.iter().map(|runner| runner["hops"].int()).sum::<u64>());
    for (number, (hop, runner)) in hops.iter().zip(runners.iter().cycle()).enumerate() {
        assert_eq!((hop["args"][1].text(), &hop["tid"]), (&*number.to_string(), &runner["tid"]));
    }
    assert!(hops.is_sorted_by(|a, b| a["ts"].int() + a["dur"].int() <= b["ts"].int()));
}

fn turns_on_a_cpu_never_overlap(trace: &Trace) {
    let mut running = HashMap::new();
    for switch in trace.of_type("switch") {
        let (cpu, tid) = (switch["cpu"].int(), switch["tid"].int());
        if switch["dir"] == "in" {
            assert_eq!(running.insert(cpu, tid), None, "{switch}");
        } else {
            // The first thread was on its CPU before the trace began.
            let left = running.remove(&cpu);
            assert!(left == Some(tid) || switch["tid"] == switch["pid"], "{switch}");
        }
    }
}

fn counts_are_exact(own: &[&Value], runner: &Value) {
    let calls = own.iter().filter(|event| event["name"] == "getppid");
    assert_eq!(calls.count() as u64, runner["getppid"].int(), "{runner}");
    let until_it_asked = own.iter().take_while(|event| event["name"] != "getrusage");
    let sleeps = until_it_asked.filter(|event| event["reason"] == "blocked");
    assert_eq!(sleeps.count() as u64, runner["voluntary"].int(), "{runner}");
}

fn stays_on_its_cpu(own: &[&Value], runner: &Value) {
    let once_pinned = own.iter().skip_while(|event| event["name"] != "lseek");
    let switches = once_pinned.filter(|event| event["type"] == "switch");
    let cpus: HashSet<_> = switches.map(|switch| switch["cpu"].int()).collect();
    assert_eq!(cpus, HashSet::from([runner["cpu"].int()]), "{runner}");
}

/// The wake-up is seen on the waker's CPU, and the switch on the sleeper's. A wake-up may come before
/// its thread has quite left the CPU, so each is looked for since the previous sleep ended.
fn is_woken_before_it_runs(own: &[&Value], previous_runner: &Value) {
    let (mut is_asleep, mut is_woken) = (false, false);
    for event in own {
        if event["type"] == "wake" {
            is_woken = true;
        } else if event["dir"] == "out" {
            is_asleep = event["reason"] == "blocked";
        } else if event["dir"] == "in" && is_asleep {
            assert!(is_woken, "nothing woke it before {event}");
            is_woken = false;
        }
    }
    assert!(
        own.iter().any(|event| event["type"] == "wake" && event["by"] == previous_runner["tid"])
    );
}
