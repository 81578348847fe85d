use std::collections::BTreeSet;

use super::*;

#[test]
fn an_ordinary_user_finds_the_daemon_and_gets_what_root_gets_alone() {
    require!(ebpf);
    let daemon = Daemon::start("");
    daemon.install(&target("hello_thread"), "hello_thread", 0o755);
    let line = |output| format!("./tracer --format jsonl -e %memory -o {output} ./hello_thread");
    let run = Run::of(daemon.as_user(ALICE, &line("ours")).env("TRACER_SOCKET", "socket"));
    assert!(run.status.success() && run.stderr.is_empty(), "{}", run.stderr);
    assert!(Run::of(&mut daemon.folder.command(&line("roots"))).status.success());

    let [ours, roots] = ["ours", "roots"].map(|name| daemon.written(name));
    assert_eq!(ours.events[0]["backend"], "ebpf");
    assert_eq!(ours.footer()["complete"], true);
    let labels = |trace: &Trace| {
        let label = |event: &Value| ["thread", "name", "role"].map(|key| event[key].to_string());
        trace.events.iter().map(label).collect::<BTreeSet<_>>()
    };
    assert!(labels(&ours).iter().any(|[.., role]| role == "\"arena\""));
    assert_eq!(labels(&ours), labels(&roots));
}

#[test]
fn attaching_to_ones_own_process_gives_its_stacks_and_its_deadlock() {
    require!(ebpf);
    let daemon = Daemon::start("");
    daemon.install(&target("deadlock"), "deadlock", 0o755);
    let mut program = Running::start(&mut daemon.as_user(ALICE, "./deadlock 0"));
    program.line_with("deadlocked");
    until("all to wait", || process::asleep_on_futexes(program.pid()) == 4);
    let line =
        format!("./tracer report --json --socket socket --duration 500ms -p {}", program.pid());
    let run = Run::of(&mut daemon.as_user(ALICE, &line));
    let report = Report::of(Run { output: run.stdout.clone().into(), ..run });
    assert_eq!(report.finding("deadlock")["tids"].list().len(), 2);
    let threads = report.json["threads"].list();
    assert!(threads.len() == 4 && threads.iter().all(|thread| thread["stack"].is_object()));
}

#[test]
fn what_ptrace_would_refuse_is_refused() {
    require!(ebpf);
    let daemon = Daemon::start("");
    for (name, mode) in
        [("plain", 0o755), ("setuid", 0o4755), ("setgid", 0o2755), ("sealed", 0o711)]
    {
        daemon.install(Path::new("/bin/cat"), name, mode);
    }
    let capable = format!(
        "setpriv --reuid {ALICE} --regid {ALICE} --clear-groups --inh-caps +net_raw --ambient-caps +net_raw ./plain"
    );
    for (uid, line, why) in [
        (0, "./plain", "another user"),
        (BOB, "./plain", "another user"),
        (ALICE, "./setuid", "setuid"),
        (ALICE, "./setgid", "setgid"),
        (ALICE, "./sealed", "not dumpable"),
        (0, &capable, "capabilities"),
    ] {
        let mut program = Running::start(&mut daemon.as_user(uid, line));
        echo(&mut program, "ready");
        let args = format!("--duration 50ms -p {}", program.pid());
        let refusal = daemon.refusal(ALICE, &args);
        assert!(refusal.contains(why), "{line}: {refusal}");
        assert!(daemon.trace(0, &args).run.status.success());
    }
}

#[test]
fn a_program_that_gains_privileges_leaks_nothing() {
    require!(ebpf);
    let daemon = Daemon::start("");
    fs::write(daemon.path("secret"), "swordfish").unwrap();
    for (mode, is_seen) in [(0o755, true), (0o4755, false), (0o2755, false), (0o711, false)] {
        daemon.install(Path::new("/bin/grep"), "grep", mode);
        let trace = daemon.trace(ALICE, "-y ./grep sword secret");
        assert_eq!(trace.run.stdout, "swordfish\n", "{}", trace.run.stderr);
        assert_eq!(String::from_utf8_lossy(&trace.run.output).contains("swordfish"), is_seen);
        assert_eq!(trace.of_type("released").is_empty(), is_seen);
        assert_eq!(trace.of_type("syscall").len() > 1, is_seen, "{mode:o}");
    }
}

#[test]
fn only_root_learns_the_names_of_other_tasks() {
    require!(ebpf);
    let daemon = Daemon::start("");
    daemon.install(Path::new("/bin/sha1sum"), "bystander", 0o755);
    let _rival = Running::start(&mut daemon.as_user(BOB, "taskset -c 0 ./bystander /dev/zero"));
    let switches = |uid| {
        let line =
            "./tracer --socket socket -e %sched --duration 1s taskset -c 0 sha1sum /dev/zero";
        Run::of(&mut daemon.as_user(uid, line)).stderr
    };
    // On a busy machine it may be a while before the one follows the other on the CPU.
    eventually("root to see the name", || {
        switches(0).contains("bystander, not traced").then_some(())
    });
    let text = switches(ALICE);
    assert!(text.contains("preempted") && !text.contains("bystander"), "{text}");
    // On such a machine it is other tasks that she would learn of.
    assert!(!text.contains(", not traced"), "{text}");
}

#[test]
fn a_group_narrows_who_may_connect() {
    require!(ebpf);
    let daemon = Daemon::start(&format!("--group {ALICE}"));
    assert!(daemon.trace(ALICE, "true").run.status.success());
    assert!(daemon.refusal(BOB, "true").contains("join the group"));
}

#[test]
fn a_client_in_another_namespace_is_told_so() {
    require!(ebpf);
    let daemon = Daemon::start("");
    for (flags, kind) in [("-pf --mount-proc", "pid"), ("-U", "user"), ("-Tf", "time")] {
        let line = format!("unshare {flags} tracer --socket socket true");
        let run = Run::of(&mut daemon.folder.command(&line));
        assert!(
            run.stderr.contains(&format!("not in the daemon's {kind} namespace")),
            "{}",
            run.stderr
        );
    }
}
