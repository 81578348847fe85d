use crate::support::{Json, Tracer, c_program, delicate, fixture, has_perf};

#[test]
fn they_are_labelled_left_out_of_the_counts_and_warned_of() {
    require!(has_perf(), "perf events are not allowed");
    let run = Tracer::ptrace("").record(fixture("delicate"), &["calls"]);
    let (report, trace) = run.report_and_events();
    let ours = trace.events.iter().filter(|event| event["reason"] == "tracer").count() as u64;
    assert!(ours + report.json["lost"].int() >= 20_000, "{ours}");
    // The ten sleeps, and perhaps a read of the program from disk.
    let voluntary = report.json["threads"][0]["voluntary"].int();
    assert!((1..100).contains(&voluntary), "{voluntary} of over 20,000 switches are the program's");
    assert!(report.json["warnings"].to_string().contains("distorts lock and scheduler figures"));
}

#[test]
fn with_the_programs_own_switches_they_are_all_that_the_kernel_counted() {
    require!(has_perf(), "perf events are not allowed");
    let run = Tracer::ptrace("").record(c_program("awkward", "cc"), &["switches", "200"]);
    let ((_, trace), truths) = (run.report_and_events(), run.truth("switches"));
    assert_eq!((truths.len(), trace.footer()["lost"].int()), (4, 0));
    for truth in truths {
        let own: Vec<_> =
            trace.events.iter().filter(|event| event["tid"] == truth["tid"]).collect();
        let reads_them = own.iter().position(|event| event["name"] == "getrusage").unwrap();
        let count = |reason| {
            own[..reads_them].iter().filter(|event| event["reason"] == reason).count() as u64
        };
        let seen = count("tracer") + count("blocked") + count("preempted");
        let counted = truth["voluntary"].int() + truth["involuntary"].int();
        // A thread switches a few times before its parent has told us of it.
        assert!((seen..seen + 8).contains(&counted), "{seen}: {truth}");
        assert!(
            count("preempted").abs_diff(truth["involuntary"].int()) < 8,
            "{}: {truth}",
            count("preempted")
        );
    }
}

#[test]
fn page_faults_come_from_perf() {
    require!(has_perf(), "perf events are not allowed");
    let trace = delicate::trace(&Tracer::ptrace("-e trace=%fault"), "rename-another");
    assert!(trace.of_type("fault").iter().any(|fault| fault["role"] == "heap"));
}
