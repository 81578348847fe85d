use std::collections::HashSet;

use super::*;
use crate::support::Value;

fn may_attach() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    nix::unistd::geteuid().is_root() || !scope.is_ok_and(|scope| scope.trim() != "0")
}

fn serve() -> (Running, i32) {
    let (server, pid) = start(Command::new(fixture("delicate")).arg("serve"));
    until("both threads to wait", || {
        let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let waits =
            tasks.filter_map(|task| std::fs::read_to_string(task.path().join("wchan")).ok());
        waits.filter(|function| function.contains("poll")).count() == 2
    });
    (server, pid)
}

fn attach(folder: &Folder, pid: i32) -> Running {
    let tracer = Running::start(&mut folder.command(&format!("{PTRACE} -p {pid}")));
    until("a thread to be born", || folder.read("trace").contains("\"spawn\""));
    tracer
}

#[test]
fn attaching_finds_every_thread_and_harms_none() {
    require!(may_attach(), "Yama forbids attaching");
    let (server, pid) = serve();
    let folder = Folder::new();
    let tracer = attach(&folder, pid);
    assert!(ends_well(server) && ends_well(tracer));

    let events: Vec<Value> =
        folder.read("trace").lines().map(|line| line.parse().unwrap()).collect();
    let with = |key: &'static str, value: &'static str| {
        events.iter().filter(move |event| event[key] == value)
    };
    for (name, thread) in [("poll", "in-poll"), ("epoll_wait", "in-epoll")] {
        let calls: Vec<_> =
            with("name", name).map(|call| (call["thread"].text(), call["ret"].int())).collect();
        assert_eq!(calls, [(thread, 1)]);
    }
    let tids = |kind, key: &'static str| with("type", kind).map(move |event| event[key].int());
    let known: HashSet<_> = tids("found", "tid").chain(tids("spawn", "child")).collect();
    assert_eq!(tids("exit", "tid").collect::<HashSet<_>>(), known);
}

#[test]
fn the_program_runs_on_however_the_tracer_ends() {
    require!(may_attach(), "Yama forbids attaching");
    let (server, pid) = serve();
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let folder = Folder::new();
        let mut tracer = attach(&folder, pid);
        tracer.signal(signal);
        tracer.wait();
        assert_eq!(status(pid, "TracerPid:"), "0");
    }
    assert!(ends_well(server));
}

#[test]
fn a_refusal_names_its_cause() {
    let folder = Folder::new();
    let refusal = |pid| {
        let run = Run::of(&mut folder.command(&format!("tracer --backend ptrace -p {pid}")));
        assert_eq!(run.status.code(), Some(1));
        run.stderr
    };
    assert!(refusal(i32::MAX).contains("no such process"));
    let (tracer, pid) = start(&mut delicate(&folder, PTRACE, "idle"));
    assert!(refusal(pid).contains(&format!("already being ptraced by tracer[{}]", tracer.pid())));
    assert!(ends_well(tracer));
}
