use super::*;

const KINDS: [&str; 4] = ["blocking-in-async", "long-poll", "task-deadlock", "task-leak"];

/// A program that computes also gets `on-cpu`.
pub fn of_tasks(report: &Report) -> Vec<&Value> {
    report.json["findings"]
        .list()
        .iter()
        .filter(|finding| KINDS.contains(&finding["kind"].text()))
        .collect()
}

fn blamed(finding: &Value) -> Vec<u64> {
    let mut ids: Vec<_> = finding["tasks"].list().iter().map(Json::int).collect();
    ids.sort_unstable();
    ids
}

fn check(report: &Report, kind: &str, truth: &str, function: &str) {
    let is_it =
        |finding: &&Value| finding["kind"] == kind && blamed(finding) == ids(&report.run, truth);
    let finding = of_tasks(report)
        .into_iter()
        .find(is_it)
        .unwrap_or_else(|| panic!("no {truth} in {:#}", report.json["findings"]));
    let site = &finding["stack"][0];
    let is_labelled = site["inferred"] == true && site["file"].text().contains("/tokio_tasks/");
    assert!(
        site["function"].as_str().map_or(is_labelled, |name| name.contains(function)),
        "{finding:#}"
    );
}

#[test]
fn a_sleep_and_a_std_lock_on_a_worker_are_found() {
    let tracers = Tracer::each("").into_iter().map(|tracer| (tracer, program()));
    for (tracer, program) in tracers.chain(
        every_build_and_one_as_shipped().into_iter().map(|program| (Tracer::new(""), program)),
    ) {
        let report = tracer.report(program, &["blocks"]);
        check(&report, "blocking-in-async", "sleep", "nap");
        check(&report, "blocking-in-async", "lock", "take");
        assert_eq!(of_tasks(&report).len(), 2);
    }
}

#[test]
fn a_long_poll_is_found_with_its_time_computing() {
    let scenes = every_build_and_one_as_shipped().into_iter().map(|program| (program, "computes"));
    for (program, scene) in scenes.chain([(program(), "computes-alone")]) {
        let report = Tracer::new("").report(program, &[scene]);
        check(&report, "long-poll", "compute", "crunch");
        let stall = report.json["stalls"]
            .list()
            .iter()
            .find(|stall| stall["cause"] == "computing")
            .unwrap();
        // Each takes 100 ms of CPU time, of which the first few pass before it is noticed.
        assert!(
            (50_000_000..110_000_000).contains(&stall["worst"]["computing_ns"].int()),
            "{stall:#}"
        );
    }
}

#[test]
fn a_long_poll_is_found_at_any_global_queue_interval_and_a_short_one_at_none() {
    let [oldest, newest] =
        [Releases::Oldest, Releases::Newest].map(|it| fixture_on("tokio_tasks", it));
    for (program, scene) in [
        (&newest, ["computes-at-interval", "2000"]),
        (&newest, ["computes-alone-at-interval", "4294967295"]),
        (&oldest, ["computes-at-interval", "1000000"]),
    ] {
        check(&Tracer::new("").report(program, &scene), "long-poll", "compute", "crunch");
    }
    let report = Tracer::new("").report(newest, &["yields-at-interval", "2000"]);
    assert!(of_tasks(&report).is_empty(), "{:#}", report.json["findings"]);
}

#[test]
fn each_cycle_of_tasks_is_found_in_a_busy_program_without_its_bystander() {
    for program in every_build_and_one_as_shipped() {
        let report = Tracer::new("").report(&program, &["cycles"]);
        let mut found: Vec<_> = of_tasks(&report).into_iter().map(blamed).collect();
        let mut expected =
            ["order", "twice", "join", "upgrade"].map(|truth| ids(&report.run, truth));
        found.sort();
        expected.sort();
        assert_eq!(found, expected, "{program:?}");
        assert!(
            of_tasks(&report)
                .iter()
                .all(|finding| finding["kind"] == "task-deadlock" && finding["proven"] == true)
        );
    }
}

#[test]
fn a_deadlock_of_tasks_is_found_on_attaching() {
    require!(root);
    let running = staying("cycles");
    for tracer in Tracer::each("--duration 1s") {
        let report =
            Report::of(tracer.run(&["report", "--json"], ["-p", &running.pid().to_string()]));
        assert_eq!(report.kinds_of_finding(), ["task-deadlock"; 4]);
    }
}

#[test]
fn tasks_that_pile_up_are_found_and_those_that_end_are_not() {
    let report = Tracer::new("").report(program(), &["leak"]);
    let findings = of_tasks(&report);
    assert!(findings.len() == 1 && findings[0]["kind"] == "task-leak", "{findings:#?}");
    assert!(findings[0]["message"].text().contains("waits::forgotten"));
}

#[test]
fn tasks_that_sleep_past_the_end_are_no_leak_but_those_that_never_stop_are() {
    for program in every_build_and_one_as_shipped() {
        let report = Tracer::new("").report(&program, &["timers"]);
        let mut found: Vec<_> = of_tasks(&report).into_iter().map(blamed).collect();
        found.sort();
        let expected = ["sleeps", "ticks"].map(|truth| ids(&report.run, truth));
        assert!(found == expected, "{program:?}: {:#}", report.json["findings"]);
    }
}

#[test]
fn healthy_look_alikes_raise_nothing() {
    let scenes = [&["behaves"][..], &["behaves-alone"], &["no-cycles"]];
    let runs = scenes.map(|scene| (program(), scene)).into_iter();
    for (program, scene) in
        runs.chain(every_build_and_one_as_shipped().into_iter().map(|program| (program, scenes[0])))
    {
        let report = Tracer::new("").report(&program, scene);
        assert!(
            of_tasks(&report).is_empty(),
            "{program:?} {scene:?}: {:#}",
            report.json["findings"]
        );
        assert_eq!(report.json["runtimes"].list().len(), 1);
    }
}

#[test]
fn ten_thousand_open_connections_are_no_leak() {
    let (_, most) =
        nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
    let connections = ((most - 100) / 2).min(10_000);
    let line =
        format!("ulimit -n {most} && exec {} connections {connections}", program().display());
    let report = Tracer::new("").report("sh", &["-c", &line]);
    assert!(report.run.status.success(), "{}", report.run.stderr);
    assert!(
        report.json["futures"].list().iter().any(|future| future["seen"].int() > connections / 2)
    );
    assert!(of_tasks(&report).is_empty(), "{:#}", report.json["findings"]);
}
