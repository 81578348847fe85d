//! `--light` and `--cgroup` for a client of the daemon.

use std::collections::BTreeSet;

use super::*;
use crate::members::{Cgroup, echo_until_traced, pids_at_the_end};

#[test]
fn one_set_of_probes_serves_light_and_full_traces_in_turn() {
    require!(ebpf);
    let daemon = Daemon::start("--max-clients 1");
    daemon.install(&target("four_threads"), "four_threads", 0o755);
    for options in ["--light", "", "--light"] {
        let trace = daemon.trace(ALICE, &format!("{options} ./four_threads 200"));
        assert_eq!(trace.footer()["complete"], true);
        assert_eq!(trace.calls("clock_nanosleep").len(), 4, "{options}");
        assert_eq!(trace.calls("sigaltstack").is_empty(), options == "--light");
    }
}

#[test]
fn beside_a_light_workload_a_client_gets_probes_when_it_asks() {
    require!(ebpf);
    let daemon = Daemon::start("--light sleep 1000");
    daemon.install(&target("four_threads"), "four_threads", 0o755);
    assert_eq!(daemon.trace(ALICE, "./four_threads 10").of_type("spawn").len(), 4);
}

#[test]
fn a_client_gets_only_its_own_processes_of_a_cgroup() {
    require!(ebpf);
    let group = Cgroup::new();
    require!(group.is_some(), "no cgroup can be made");
    let (group, daemon) = (group.unwrap(), Daemon::start(""));
    let cat = |uid| Running::start(&mut daemon.as_user(uid, "cat"));
    let (mut early, mut late) = (cat(ALICE), cat(ALICE));
    let (mut early_other, mut late_other) = (cat(BOB), cat(BOB));
    group.admit(&early_other);
    group.admit(&early);
    let mut client =
        daemon.as_user(ALICE, "./tracer --socket socket --format jsonl -o out --cgroup");
    client.arg(&group.0).stderr(File::create(daemon.path("said")).unwrap());
    let client = Running::start(&mut client);
    echo_until_traced(&mut early, "early", &daemon.folder);

    group.admit(&late_other);
    group.admit(&late);
    echo_until_traced(&mut late, "late", &daemon.folder);
    for other in [&mut early_other, &mut late_other] {
        let notice = format!("process {} is left out", other.pid());
        until(&notice, || daemon.folder.read("said").contains(&notice));
        echo(other, "secret");
    }
    let own = BTreeSet::from([early.pid(), late.pid()]);
    assert_eq!(pids_at_the_end(client, &daemon.folder), own);
}
