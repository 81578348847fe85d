//! Attaching finds every thread, and neither it nor leaving harms any.

use std::collections::HashSet;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::process::{freeze, of_each_thread, send, states, status};
use crate::support::{
    Folder, HOSTILE_NAMES, Json, Report, Run, Running, Trace, Tracer, delicate, fixture, until,
    yama_restricts_attaching,
};

fn may_attach() -> bool {
    nix::unistd::geteuid().is_root() || !yama_restricts_attaching()
}

fn alone(mode: &str) -> (Running, u32) {
    delicate::start(Command::new(fixture("delicate")).arg(mode))
}

fn serve() -> (Running, u32) {
    let (server, pid) = alone("serve");
    until("both threads to wait", || {
        of_each_thread(pid, "wchan").iter().filter(|function| function.contains("poll")).count()
            == 2
    });
    (server, pid)
}

/// Returns once the trace has an event of this type.
fn attach(folder: &Folder, tracer: &Tracer, pids: &str, kind: &str) -> Running {
    let mut command = tracer.command(&["--format", "jsonl"], &folder.path().join("trace"));
    let tracer = Running::start(command.args(["-p", pids]));
    until(kind, || folder.read("trace").contains(&format!("\"{kind}\"")));
    tracer
}

fn written(folder: &Folder) -> Trace {
    Trace::of(Run::that_wrote(&folder.path().join("trace")))
}

#[test]
fn every_thread_is_found_while_others_are_born() {
    require!(may_attach(), "Yama forbids attaching");
    for tracer in Tracer::each("--buffer-size 64M -e trace=poll,epoll_wait") {
        let ((server, pid), folder) = (serve(), Folder::new());
        let tracer = attach(&folder, &tracer, &pid.to_string(), "spawn");
        assert!(
            server.succeeds_at_the_end_of_its_input() && tracer.succeeds_at_the_end_of_its_input()
        );

        let trace = written(&folder);
        for (name, thread) in [("poll", "in-poll"), ("epoll_wait", "in-epoll")] {
            let calls = trace.calls(name);
            let calls: Vec<_> =
                calls.iter().map(|call| (call["thread"].text(), call["ret"].int())).collect();
            assert_eq!(calls, [(thread, 1)]);
        }
        let tids = |kind, key| trace.of_type(kind).into_iter().map(move |event| event[key].int());
        let known: HashSet<_> = tids("found", "tid").chain(tids("spawn", "child")).collect();
        let ended: HashSet<_> = tids("exit", "tid").collect();
        assert_eq!(known.difference(&ended).count(), 0);
        // eBPF stops nobody, so a thread or two can end before they have been looked at.
        let strangers = if trace.events[0]["backend"] == "ebpf" { 2 } else { 0 };
        assert!(ended.difference(&known).count() <= strangers, "{}", &folder.read("trace")[..3000]);
    }
}

#[test]
fn the_program_runs_on_however_the_tracer_ends() {
    require!(may_attach(), "Yama forbids attaching");
    let (server, pid) = serve();
    for tracer in Tracer::each("-e trace=none") {
        for signal in [Signal::SIGINT, Signal::SIGKILL] {
            let mut tracer = attach(&Folder::new(), &tracer, &pid.to_string(), "spawn");
            tracer.signal(signal);
            tracer.wait();
            assert_eq!(status(pid, "TracerPid:"), "0");
        }
    }
    assert!(server.succeeds_at_the_end_of_its_input());
}

#[test]
fn several_processes_are_taken_as_pidof_lists_them_and_a_stopped_one_stays_so() {
    require!(may_attach(), "Yama forbids attaching");
    for tracer in Tracer::each("") {
        let ([(first, a), (second, b)], folder) = ([alone("idle"), alone("idle")], Folder::new());
        freeze(b);
        let tracer = attach(&folder, &tracer, &format!("{a} {b}"), "found");
        assert!(first.succeeds_at_the_end_of_its_input());
        until("the first exit", || folder.read("trace").contains("\"exit\""));
        assert_eq!(states(b).to_uppercase(), "T");
        send(b, Signal::SIGCONT);
        assert!(
            second.succeeds_at_the_end_of_its_input() && tracer.succeeds_at_the_end_of_its_input()
        );
        let exits: Vec<_> =
            written(&folder).of_type("exit").iter().map(|exit| exit["pid"].int() as u32).collect();
        assert_eq!(exits, [a, b]);
    }
}

#[test]
fn hostile_names_are_found_whole() {
    require!(may_attach(), "Yama forbids attaching");
    let program = Running::start(Command::new(fixture("hostile_names")).arg("600000"));
    until("all the names", || {
        let names = of_each_thread(program.pid(), "comm");
        names.iter().filter(|name| !name.starts_with("hostile")).count() == HOSTILE_NAMES.len()
    });
    for tracer in Tracer::each("--duration 50ms") {
        let pid = program.pid().to_string();
        let report = Report::of(tracer.run(&["report", "--json"], ["-p", &pid]));
        let names: HashSet<_> =
            report.json["threads"].list().iter().map(|thread| thread["name"].text()).collect();
        assert!(HOSTILE_NAMES.iter().all(|name| names.contains(name)), "{names:?}");
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let folder = Folder::new();
    let refusal = |backend, pid| {
        let run = Run::of(&mut folder.command(&format!("tracer --backend {backend} -p {pid}")));
        assert_eq!(run.status.code(), Some(1));
        run.stderr
    };
    for backend in crate::support::backends() {
        assert!(refusal(*backend, i32::MAX as u32).contains("no such process"));
    }
    let (tracer, pid) =
        delicate::start(&mut delicate::command(&folder, &Tracer::ptrace(""), "idle"));
    assert!(
        refusal("ptrace", pid)
            .contains(&format!("already being ptraced by tracer[{}]", tracer.pid()))
    );
    assert!(tracer.succeeds_at_the_end_of_its_input());
}
