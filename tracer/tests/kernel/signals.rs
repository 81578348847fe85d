//! Signals, restarts and job control are as they would be untraced, and are shown for what they are.

use std::os::unix::process::{CommandExt, ExitStatusExt};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::support::process::{freeze, send, states};
use crate::support::{Folder, Json, Tracer, c_program, delicate, fixture, until};

#[test]
fn real_time_signals_are_delivered_and_shown() {
    for tracer in Tracer::each("") {
        let trace = tracer.trace(fixture("delicate"), &["realtime"]);
        assert_eq!(trace.run.status.signal(), Some(libc::SIGRTMIN() + 2));
        let names: Vec<_> = trace.of_type("signal").iter().map(|signal| &signal["name"]).collect();
        assert_eq!(names, ["SIGRT_3", "SIGRT_4"]);
    }
}

#[test]
fn a_thread_can_be_cancelled() {
    for tracer in Tracer::each("") {
        let trace = tracer.trace(c_program("awkward", "cc"), &["cancel"]);
        let [signal] = trace.of_type("signal")[..] else { panic!("{:?}", trace.events) };
        assert!(trace.run.status.success(), "{}", trace.run.stderr);
        assert_eq!(
            (signal["name"].text(), &signal["tid"]),
            ("SIGRTMIN", &trace.of_type("spawn")[0]["child"])
        );
    }
}

#[test]
fn a_restart_is_not_a_failure() {
    let filtered = Tracer::ptrace("--seccomp-bpf -e trace=read");
    for tracer in Tracer::each("").into_iter().chain([filtered]) {
        let trace = delicate::trace(&tracer, "restarts");
        let reads = trace.calls("read").into_iter().filter(|read| read["args"][2] == "77");
        let outcomes: Vec<_> = reads
            .inspect(|read| assert!(read["errno"].is_null(), "{read}"))
            .map(|read| (read["restart"].as_str(), read["ret"].as_i64()))
            .collect();
        assert_eq!(
            outcomes,
            [(Some("ERESTARTSYS"), None), (None, Some(1)), (Some("ERESTARTSYS"), None)]
        );
    }
}

#[test]
fn restart_syscall_names_the_call_that_it_takes_up() {
    for tracer in Tracer::each("-e poll,restart_syscall -qq") {
        let folder = Folder::new();
        // A stop fails its `epoll_wait`, traced or not, and it complains of that.
        let mut command = delicate::command(&folder, &tracer, "serve");
        let (tracer, pid) = delicate::start(command.stderr(std::process::Stdio::null()));
        until("the wait to begin", || folder.read("trace").contains("600000"));
        freeze(pid);
        send(pid, Signal::SIGCONT);
        until("the restart", || {
            folder.read("trace").contains("restart_syscall(<... resuming interrupted poll ...>")
        });
        tracer.succeeds_at_the_end_of_its_input();
    }
}

#[test]
fn a_stop_signal_stops_the_program_until_it_is_continued() {
    for tracer in Tracer::each("") {
        let folder = Folder::new();
        let (mut tracer, pid) = delicate::start(&mut delicate::command(&folder, &tracer, "idle"));
        send(pid, Signal::SIGSTOP);
        until("the signal to be shown", || folder.read("trace").contains("SIGSTOP"));
        drop(tracer.child.stdin.take());
        // Time in which it could go wrong. The trace below says whether it did.
        std::thread::sleep(std::time::Duration::from_millis(100));
        send(pid, Signal::SIGCONT);
        assert!(tracer.succeeds_at_the_end_of_its_input());
        let trace = folder.read("trace");
        let (stopped, continued) = trace.split_once("--- SIGCONT").unwrap();
        assert!(!stopped.contains("read(0, \"\"") && continued.contains("read(0, \"\""), "{trace}");
    }
}

#[test]
fn ctrl_z_stops_the_tracer_and_the_program_after_its_handler() {
    for tracer in Tracer::each("") {
        for mode in ["idle", "suspend-politely"] {
            let folder = Folder::new();
            let mut command = delicate::command(&folder, &tracer, mode);
            let (mut tracer, pid) = delicate::start(command.process_group(0));
            let job = Pid::from_raw(tracer.pid() as i32);
            killpg(job, Signal::SIGTSTP).unwrap();
            until("both to stop", || {
                states(tracer.pid()).starts_with('T') && states(pid).to_uppercase() == "T"
            });
            if mode == "suspend-politely" {
                tracer.line_with("tidied");
            }
            killpg(job, Signal::SIGCONT).unwrap();
            assert!(tracer.succeeds_at_the_end_of_its_input());
        }
    }
}
