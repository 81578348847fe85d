use std::collections::{HashMap, HashSet};

use super::*;
use crate::support::{Recording, target};

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn a_profile_is_grouped_by_task_or_by_future() {
    require!(ebpf);
    let run = Tracer::ebpf("").record(program(), &["computes"]);
    let (culprit, recording) = (ids(&run, "compute")[0], Recording(run.output));
    for (grouping, root) in [
        ("task", format!("task {culprit} (tokio_tasks::stalls::computes);")),
        ("future", "tasks of tokio_tasks::stalls::computes at ".into()),
    ] {
        let folded = text(recording.export("folded", &format!("--group-by {grouping}")));
        let hot: Vec<_> = folded.lines().filter(|line| line.contains("crunch")).collect();
        assert!(!hot.is_empty() && hot.iter().all(|line| line.starts_with(&root)), "{folded}");
    }
}

#[test]
fn the_timelines_have_a_lane_for_a_task_and_a_flow_for_each_wake() {
    require!(ebpf);
    let run = Tracer::ebpf("--polls").record(program(), &["yields", "20"]);
    let (label, recording) = (
        format!("task {} (tokio_tasks::ids::yields)", ids(&run, "yielder")[0]),
        Recording(run.output),
    );
    assert_eq!(
        text(recording.export("perfetto", "")).matches(&format!("wakes {label}")).count(),
        20
    );
    let page = text(recording.export("html", ""));
    let data = page
        .split_once(r#"type="application/json">"#)
        .unwrap()
        .1
        .split_once("</script>")
        .unwrap()
        .0;
    let data: Value = serde_json::from_str(data).unwrap();
    let lane = data["threads"].list().iter().position(|lane| lane["label"] == label).unwrap();
    assert_eq!(data["flows"].list().iter().filter(|flow| flow[1][0] == lane).count(), 21);
}

#[test]
fn each_fiber_is_known_by_its_stack_on_whichever_worker_it_runs() {
    require!(ebpf);
    let run = Tracer::ebpf("--buffer-size 64M").record(target("green_threads"), &[]);
    let (report, trace) = run.report_and_events();
    let stacks: HashSet<_> =
        run.truth("fiber").iter().map(|truth| truth["stack_start"].int()).collect();
    let mut workers: HashMap<_, HashSet<_>> = HashMap::new();
    for event in trace.events.iter().filter(|event| !event["fiber"].is_null()) {
        assert!(stacks.contains(&event["fiber"].int()), "{event}");
        workers.entry(event["fiber"].int()).or_default().insert(event["tid"].int());
    }
    assert!(workers.len() > 1);
    for (fiber, tids) in workers {
        // Fibers that have had one stack in turn are one to the tracer.
        let had_it = |end: &&Value| {
            run.truth("fiber")
                .iter()
                .any(|it| it["fiber"] == end["fiber"] && it["stack_start"] == fiber)
        };
        let ran_on: HashSet<_> = run
            .truth("fiber_end")
            .iter()
            .filter(had_it)
            .flat_map(|end| end["tids"].list())
            .map(Json::int)
            .collect();
        assert!(tids.is_subset(&ran_on), "{tids:?} of {ran_on:?}");
        let row =
            report.json["fibers"].list().iter().find(|row| row["fiber"].int() == fiber).unwrap();
        assert!(row["moves"].int() + 1 >= tids.len() as u64, "{row}");
    }
    let folded = text(Recording(run.output).export("folded", "--group-by task"));
    assert!(folded.lines().any(|line| line.starts_with("fiber 0x")), "{folded}");
}
