use std::collections::BTreeSet;

use super::{blamed, culprits};
use crate::support::{Build, Json, Report, Tracer, Value, c_program, fixture, fixture_built};

const MILLISECOND: u64 = 1_000_000;

/// The lock that was waited for longest has the culprit as its first holder, and a finding that says so.
fn first_holder(report: &Report) -> &Value {
    let lock = report.json["locks"].list().iter().find(|lock| !lock["holders"].list().is_empty());
    let lock = lock.unwrap_or_else(|| panic!("{:#}", report.json["locks"]));
    let holders = lock["holders"].list();
    assert_eq!(BTreeSet::from([holders[0]["tid"].int()]), culprits(&report.run), "{lock:#}");
    // Where stacks are only sampled, the holds that got none have a row of their own.
    let rows = || holders.iter().filter(|it| it["tid"] == holders[0]["tid"]);
    let caused = rows().map(|it| it["caused_ns"].int()).sum();
    assert!((lock["wait_ns"].int() / 2..=lock["wait_ns"].int()).contains(&caused), "{lock:#}");
    let holder = rows().find(|it| !it["stack"].list().is_empty()).unwrap_or(&holders[0]);
    assert_eq!(blamed(report.finding("long-hold")), culprits(&report.run));
    holder
}

fn function(holder: &Value) -> &str {
    holder["stack"][0]["function"].text()
}

#[test]
fn a_sleeping_holder_is_named_for_every_kind_of_lock() {
    for tracer in Tracer::each("") {
        for kind in ["mutex", "rwlock", "parking-mutex", "parking-rwlock", "dashmap", "stdout"] {
            let report = tracer.report(fixture_built("lock_scenes", Build::Plain), &[kind]);
            let holder = first_holder(&report);
            assert!(
                holder["doing"] == "sleeping" && function(holder).ends_with("refresh_prices"),
                "{kind}: {holder:#}"
            );
            assert!(holder["longest_ns"].int() > 50 * MILLISECOND, "{kind}: {holder:#}");
        }
    }
}

#[test]
fn so_is_one_of_a_mutex_of_glibc_or_musl() {
    require!(tool "musl-gcc");
    for compiler in ["cc", "musl-gcc"] {
        let report = Tracer::new("").report(c_program("long_hold", compiler), &[]);
        let holder = first_holder(&report);
        assert!(
            holder["doing"] == "sleeping" && function(holder) == "refresh_prices",
            "{holder:#}"
        );
    }
}

#[test]
fn a_computing_holder_has_its_function() {
    require!(ebpf);
    let report = Tracer::ebpf("").report(fixture("lock_scenes"), &["computing"]);
    let lock = report.json["locks"].list().iter().find(|lock| lock["contention"] == true).unwrap();
    // On a busy machine it may wait for a CPU longer than it computes.
    let holder = &lock["holders"][0];
    assert!(["computing", "waiting for a CPU"].contains(&holder["doing"].text()), "{lock:#}");
    assert!(
        holder["doing"] != "computing" || function(holder).ends_with("rebuild_index"),
        "{lock:#}"
    );
    assert!(culprits(&report.run).contains(&holder["tid"].int()));
}

#[test]
fn a_hold_that_outlasts_the_trace_is_named_too() {
    for tracer in Tracer::each("--duration 1s") {
        let report = tracer.report(fixture("lock_scenes"), &["slow"]);
        assert_eq!(first_holder(&report)["still_held"], true);
    }
}

#[test]
fn a_slow_wait_is_followed_into_another_process_in_every_view() {
    require!(ebpf);
    let recording = Tracer::ebpf("").record(fixture("lock_scenes"), &["chain"]);
    let (report, _) = recording.report_and_events();
    let chains = report.json["chains"].list();
    let chain = chains.iter().find(|chain| chain["links"][0]["name"] == "request").unwrap();
    let links: Vec<_> = chain["links"]
        .list()
        .iter()
        .map(|link| (link["name"].text(), link["doing"].text()))
        .collect();
    assert!(links[0].1.starts_with("waiting for mutex"), "{chain:#}");
    assert_eq!(links[1..], [("refresher", "in read"), ("sleep", "sleeping")], "{chain:#}");

    for verb in
        [&["report"][..], &["export", "--format", "html"], &["export", "--format", "perfetto"]]
    {
        let output = Tracer::new("").replay(verb, &recording.output).output;
        assert!(String::from_utf8_lossy(&output).contains("while its waker sleep["), "{verb:?}");
    }
}
