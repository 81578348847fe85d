use super::*;
use crate::tasks::check_marks;

#[test]
fn a_client_gets_the_ids_and_the_census_of_its_own_tasks() {
    require!(ebpf);
    let daemon = Daemon::start("");
    daemon.install(&fixture("tokio_tasks"), "app", 0o755);
    check_marks(&daemon.trace(ALICE, "./app ids 1000"), 1000);
    let line = "./tracer report --socket socket --json -o report ./app cycles";
    assert!(Run::of(&mut daemon.as_user(ALICE, line)).status.success());
    let report = Report::of(Run::that_wrote(&daemon.path("report")));
    assert_eq!(report.kinds_of_finding(), ["task-deadlock"; 4]);
}

#[test]
fn a_client_proves_a_deadlock_with_its_own_rights() {
    require!(ebpf);
    let daemon = Daemon::start("");
    daemon.install(&fixture("lock_scenes"), "app", 0o755);
    for scene in ["ring", "await", "pipe"] {
        let line =
            format!("./tracer report --socket socket --duration 1s --json -o report ./app {scene}");
        assert!(Run::of(&mut daemon.as_user(ALICE, &line)).status.success());
        let report = Report::of(Run::that_wrote(&daemon.path("report")));
        assert_eq!(report.finding("deadlock")["proven"], true, "{scene}");
    }
}

#[test]
fn a_client_finds_the_everyday_faults_of_its_own_program() {
    require!(ebpf);
    let daemon = Daemon::start("");
    daemon.install(&crate::support::planted(), "app", 0o755);
    for (program, kind, function) in crate::everyday::FAULTS {
        let line = format!("./tracer report --socket socket --json -o report ./app {program}");
        assert!(Run::of(&mut daemon.as_user(ALICE, &line)).status.success());
        crate::everyday::assert_blames(
            &Report::of(Run::that_wrote(&daemon.path("report"))),
            kind,
            function,
        );
    }
}
