use super::*;

fn task(report: &Value, id: u64) -> &Value {
    let tasks = report["tasks"].list();
    tasks
        .iter()
        .find(|task| task["id"] == id)
        .unwrap_or_else(|| panic!("no task {id} in {tasks:#?}"))
}

fn check_waits(report: &Report) {
    for (truth, on) in [
        ("timer", "timer"),
        ("socket", "socket"),
        ("channel", "channel"),
        ("lock", "mutex"),
        ("semaphore", "semaphore"),
        ("notify", "notify"),
        ("task", "task"),
    ] {
        let ids = ids(&report.run, truth);
        assert!(!ids.is_empty());
        for id in ids {
            let task = task(&report.json, id);
            // Fat LTO inlines all of a oneshot's poll, and without line tables nothing is left to name it.
            let [wait] = task["waits"].list() else { panic!("{on}: {task}") };
            let is_nameless = ["FatLtoPlain", "Shipped"]
                .iter()
                .any(|build| wait["awaits"].to_string().contains(build));
            let may_be_other = ["channel", "socket"].contains(&on) && is_nameless;
            assert!(wait["on"] == on || (may_be_other && wait["on"] == "other"), "{on}: {task}");
        }
    }
    let [sleeper, joiner] =
        ["timer", "task"].map(|truth| task(&report.json, ids(&report.run, truth)[0]));
    assert_eq!(joiner["waits"][0]["task"], sleeper["id"]);
    let (future, place) = (sleeper["future"].text(), sleeper["place"].text());
    assert!(
        future.ends_with("waits::sleeper") || future == format!("~fixtures/{place}"),
        "{sleeper}"
    );
    assert_eq!(spawned(report).len(), 9);
    assert_eq!(report.kinds_of_finding(), [""; 0]);
}

/// Ended by the tracer, since a runtime that shuts down takes its tasks with it.
fn at_its_end(tracer: Tracer, program: &PathBuf, scene: &[&str]) -> Report {
    tracer.env("STAY", "1").report(program, scene)
}

#[test]
fn each_task_has_its_name_and_what_it_waits_for_in_every_build() {
    for program in every_build_and_one_as_shipped() {
        println!("{program:?}");
        check_waits(&at_its_end(Tracer::new("--duration 1s"), &program, &["waits"]));
    }
}

#[test]
fn no_future_has_the_name_of_one_that_its_code_was_merged_with() {
    let pairs = [
        ["search_by_get", "search_by_post"],
        ["list_few", "list_many"],
        ["watch_orders", "watch_stock"],
    ];
    for program in every_build() {
        let report = at_its_end(Tracer::new("--duration 1s"), &program, &["twins"]);
        let futures = report.json["futures"].list();
        for pair in pairs {
            // How many tasks go by this function's name, and not by the other's too.
            let alone = |own: &str, other: &str| -> u64 {
                let is_its = |name: &str| name.contains(own) && !name.contains(other);
                let rows = futures.iter().filter(|it| it["name"].as_str().is_some_and(is_its));
                rows.map(|row| row["seen"].int()).sum()
            };
            let [first, second] = pair;
            assert!(
                alone(first, second) <= 1 && alone(second, first) <= 1,
                "{program:?}: {futures:#?}"
            );
        }
        // The stacks of that release's blocking tasks tell no future, so they have no name to get wrong.
        if program == fixture_on("tokio_tasks", Releases::Oldest) {
            continue;
        }
        let names: String = futures.iter().map(|future| future["name"].to_string()).collect();
        assert!(
            pairs[..2].concat().iter().all(|name| names.contains(name)),
            "{program:?}: {names}"
        );
    }
}

#[test]
fn a_recording_made_by_ptrace_has_the_census() {
    let recording = Tracer::ptrace("--duration 1s").env("STAY", "1").record(program(), &["waits"]);
    let (report, _) = recording.report_and_events();
    check_waits(&Report { run: recording, ..report });
}

#[test]
fn line_tables_give_the_chain_of_awaits() {
    let report = at_its_end(Tracer::new("--duration 1s"), &program(), &["waits"]);
    let chain = task(&report.json, ids(&report.run, "timer")[0])["waits"][0]["awaits"].list();
    let source = |frame: &Value| {
        let file = frame["file"].text().rsplit_once("src/bin/").unwrap().1;
        let text = std::fs::read_to_string(
            crate::support::workspace().join("targets/fixtures/src/bin").join(file),
        )
        .unwrap();
        text.lines().nth(frame["line"].int() as usize - 1).unwrap().trim().to_owned()
    };
    let lines: Vec<_> = chain.iter().map(source).collect();
    assert_eq!(
        lines,
        [
            "tokio::time::sleep(Duration::from_millis(milliseconds)).await;",
            "pause(FOR_EVER).await;"
        ]
    );
}

#[test]
fn the_tasks_of_a_local_set_are_listed() {
    let report = at_its_end(Tracer::new("--duration 1s"), &program(), &["local"]);
    assert_eq!(spawned(&report), ids(&report.run, "timer"));
}

#[test]
fn a_hundred_thousand_tasks_are_all_found_on_attaching() {
    require!(ebpf);
    let mut running =
        Running::start(Command::new(program()).args(["crowd", "100000"]).env("STAY", "1"));
    running.line_with("ready");
    let report = Report::of(
        Tracer::ebpf("--duration 300ms")
            .run(&["report", "--json"], ["-p", &running.pid().to_string()]),
    );
    let tasks = report.json["tasks"].list();
    assert_eq!(tasks.len(), 100_000);
    assert!(tasks.iter().all(|task| task["at_least"] == true));
    assert_eq!(report.kinds_of_finding(), [""; 0]);
}

/// The ids of the live tasks, without the future in `block_on`.
fn spawned(report: &Report) -> Vec<u64> {
    let ids = report.json["tasks"].list().iter().map(|task| task["id"].int());
    ids.filter(|&id| id < 900_000_000_000).collect()
}
