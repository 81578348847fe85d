//! An axum service under wrk.

use std::process::Stdio;

use nix::sys::signal::Signal;

use super::findings::of_tasks;
use super::*;
use crate::support::target_built;

/// Loads each route with one connection, or with as many as follow its name.
fn report_under_load(routes: &[&str]) -> Report {
    let folder = Folder::new();
    let output = folder.path().join("report");
    let mut command = Tracer::new("--buffer-size 64M").command(&["report", "--json"], &output);
    let mut tracer =
        Running::start(command.arg(target_built("axum_service", Build::Plain)).args(["0", "600"]));
    let line = tracer.line_with("listening at");
    let address = line.rsplit(' ').next().unwrap();
    let load = |route: &&str| {
        let (route, connections) = route.split_once(' ').unwrap_or((route, "1"));
        let mut wrk = Command::new("wrk");
        wrk.args(["-t1", "-d2", "-c", connections])
            .arg(format!("{address}{route}"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut wrk in routes.iter().map(load).collect::<Vec<_>>() {
        assert!(wrk.wait().unwrap().success());
    }
    tracer.signal(Signal::SIGTERM);
    tracer.wait();
    Report::of(Run::that_wrote(&output))
}

#[test]
fn each_fault_is_found_in_the_services_own_function() {
    require!(ebpf);
    require!(tool "wrk");
    for (routes, expected) in [
        (
            &["/sleep", "/transfer 2"][..],
            &[("task-deadlock", "move_money"), ("blocking-in-async", "back_off")][..],
        ),
        (&["/hash"], &[("long-poll", "hash_password")]),
        (&["/lock"], &[("blocking-in-async", "current_price")]),
        (&["/leak 2"], &[("task-leak", "forward_news")]),
    ] {
        let report = report_under_load(routes);
        let findings = of_tasks(&report);
        assert_eq!(findings.len(), expected.len(), "{routes:?}: {findings:#?}");
        for (finding, (kind, function)) in findings.iter().zip(expected) {
            assert!(
                finding["kind"] == *kind && finding["message"].text().contains(function),
                "{finding:#}"
            );
        }
    }
}

#[test]
fn the_mended_routes_raise_nothing() {
    require!(ebpf);
    require!(tool "wrk");
    let report = report_under_load(&[
        "/fixed/sleep",
        "/fixed/fsync",
        "/fixed/hash",
        "/fixed/transfer 2",
        "/fixed/leak 2",
    ]);
    assert!(of_tasks(&report).is_empty(), "{:#}", report.json["findings"]);
    assert!(report.json["futures"].list().iter().any(|future| future["blocking"] == true));
}
