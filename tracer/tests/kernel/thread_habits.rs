//! The findings `periodic-signals`, `thread-churn` and `unnamed-threads`. Each must be made of a
//! program that has the habit, and not of one that only looks as if it had.

use std::collections::BTreeSet;

use crate::support::{Json, Report, Tracer, c_program, eventually};

const MILLISECOND: u64 = 1_000_000;

fn report_on(tracer: &Tracer, habit: &str) -> Report {
    let report = tracer.report(c_program("thread_habits", "cc"), &[habit]);
    assert!(report.run.status.success(), "{}", report.run.stderr);
    assert_eq!(report.json["complete"], true);
    report
}

/// A busy machine can slow a program until it no longer has its habit. So it is run again until
/// `had_it`, which must go by what the program measured and never by what the tracer says.
fn report_once(tracer: &Tracer, habit: &str, had_it: impl Fn(&Report) -> bool) -> Report {
    eventually(&format!("the program to manage {habit}"), || {
        let report = report_on(tracer, habit);
        had_it(&report).then_some(report)
    })
}

fn assert_not_found(report: &Report, kind: &str) {
    let (command, findings) = (&report.json["command"], &report.json["findings"]);
    assert!(!report.kinds_of_finding().contains(&kind), "{command}: {findings}");
}

/// The times from each signal to the next, by the sender's clock, shortest first.
fn gaps(report: &Report) -> Vec<u64> {
    let sent = report.run.truth("signal");
    let mut gaps: Vec<_> =
        sent.windows(2).map(|pair| pair[1]["at_ns"].int() - pair[0]["at_ns"].int()).collect();
    gaps.sort_unstable();
    gaps
}

/// Only the eBPF backend sees which thread sent a signal.
#[test]
fn signals_on_a_timer_are_periodic() {
    require!(ebpf);
    let is_steady = |report: &Report| {
        let gaps = gaps(report);
        gaps[gaps.len() - 3] < 60 * MILLISECOND
    };
    let tracer = Tracer::ebpf("");
    let report = report_once(&tracer, "steady-signals", is_steady);
    let sent = report.run.truth("signal");
    let finding = report.finding("periodic-signals");
    assert_eq!(finding["tids"].list(), [sent[0]["tid"].clone()]);
    assert!(finding["message"].text().contains("SIGUSR1"), "{finding}");

    let stream = &report.json["processes"][0]["periodic_signals"][0];
    let median = gaps(&report)[sent.len() / 2 - 1];
    assert_eq!(stream["count"], sent.len());
    assert!(stream["period_ns"].int().abs_diff(median) < median / 5, "{stream}: {median}");
}

#[test]
fn signals_that_back_off_or_go_to_a_child_are_not() {
    require!(ebpf);
    // Each gap should be 1.4 times the one before. Delays must not have bunched the middle ones.
    let backs_off = |report: &Report| {
        let gaps = gaps(report);
        let middle = gaps.len() / 2;
        gaps[middle - 2] * 5 < gaps[middle] * 3 && gaps[middle + 2] * 2 > gaps[middle] * 3
    };
    let tracer = Tracer::ebpf("");
    let report = report_once(&tracer, "ever-rarer-signals", backs_off);
    assert_not_found(&report, "periodic-signals");
    assert_not_found(&report_on(&tracer, "steady-signals-to-a-child"), "periodic-signals");
}

#[test]
fn a_thread_for_each_task_is_churn() {
    let is_quick = |report: &Report| {
        let said = &report.run.truth("churn")[0];
        let count = said["count"].int();
        said["elapsed_ns"].int() < count * 9 * MILLISECOND
            && said["lived_under_20_ms"].int() > count * 3 / 4
    };
    for tracer in Tracer::each("") {
        let report = report_once(&tracer, "churn", is_quick);
        let words = format!("{} threads", report.run.truth("churn")[0]["count"]);
        let finding = report.finding("thread-churn");
        assert!(finding["message"].text().contains(&words), "{finding}");
    }
}

#[test]
fn few_threads_long_lives_or_a_slow_rate_are_not() {
    for tracer in Tracer::each("") {
        for habit in ["few-short-lives", "many-long-lives", "slow-churn"] {
            assert_not_found(&report_on(&tracer, habit), "thread-churn");
        }
    }
}

#[test]
fn a_crowd_without_names_is_listed() {
    for tracer in Tracer::each("") {
        let report = report_on(&tracer, "unnamed-crowd");
        let members = report.run.truth("member");
        let said: BTreeSet<_> = members.iter().map(|member| member["tid"].int()).collect();
        let listed = report.finding("unnamed-threads")["tids"].list().iter().map(Json::int);
        assert_eq!(listed.collect::<BTreeSet<_>>(), said);
    }
}

#[test]
fn a_crowd_with_names_or_a_small_pool_without_is_not() {
    for tracer in Tracer::each("") {
        for habit in ["named-crowd", "unnamed-pool"] {
            assert_not_found(&report_on(&tracer, habit), "unnamed-threads");
        }
    }
}
