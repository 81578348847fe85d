use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::time::Duration;

use super::*;
use crate::roles::agrees_with_every_thread;
use crate::support::target;

const BOTH_WAYS: [&str; 2] = ["", "--seccomp-bpf -e trace=%memory,sigaltstack,execve,read"];

fn trace(options: &str, mode: &str) -> Trace {
    let trace = Tracer::ptrace(options).trace(fixture("delicate"), &[mode]);
    assert!(trace.run.status.success(), "{}", trace.run.stderr);
    trace
}

fn send(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).unwrap();
}

fn is_gone(pid: i32) -> bool {
    matches!(status(pid, "State:").chars().next(), None | Some('Z'))
}

fn has_perf() -> bool {
    let paranoid = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
    paranoid.is_ok_and(|level| {
        nix::unistd::geteuid().is_root() || level.trim().parse::<i32>().unwrap() <= 2
    })
}

#[test]
fn a_filter_changes_no_role() {
    let trace = Tracer::ptrace(BOTH_WAYS[1]).trace(target("four_threads"), &["20"]);
    assert_eq!(agrees_with_every_thread(&trace).len(), 4);
}

#[test]
fn an_exec_from_a_thread_pairs_with_its_return() {
    for options in BOTH_WAYS {
        let trace = trace(options, "exec-from-thread");
        let execs = trace.calls("execve");
        assert_eq!(execs.iter().map(|call| &call["ret"]).collect::<Vec<_>>(), [0, 0]);
        let last_exit = trace.of_type("exit").pop().unwrap();
        assert_eq!((&last_exit["tid"], last_exit["thread"].text()), (&execs[0]["pid"], "exe"));
    }
    let report = Tracer::ptrace("").report(fixture("delicate"), &["exec-from-thread"]);
    assert_eq!(report.json["threads"].list().len(), 2);
}

#[test]
fn real_time_signals_are_delivered_and_shown() {
    let trace = Tracer::ptrace("").trace(fixture("delicate"), &["realtime"]);
    assert_eq!(trace.run.status.signal(), Some(libc::SIGRTMIN() + 2));
    let names: Vec<_> = trace.of_type("signal").iter().map(|signal| &signal["name"]).collect();
    assert_eq!(names, ["SIGRT_3", "SIGRT_4"]);
}

#[test]
fn a_restart_is_not_a_failure() {
    for options in BOTH_WAYS {
        let trace = trace(options, "restarts");
        let reads = trace.calls("read").into_iter().filter(|read| read["args"][2] == "77");
        let outcomes: Vec<_> =
            reads.map(|read| (read["restart"].as_str(), read["ret"].as_i64())).collect();
        assert_eq!(
            outcomes,
            [(Some("ERESTARTSYS"), None), (None, Some(1)), (Some("ERESTARTSYS"), None)]
        );
    }
}

#[test]
fn a_name_given_by_another_thread_is_seen() {
    for options in BOTH_WAYS {
        assert_eq!(trace(options, "rename-another").of_type("exit")[0]["thread"], "from-outside");
    }
}

#[test]
fn our_own_stops_are_not_the_programs_switches() {
    require!(has_perf(), "perf events are not allowed");
    let report = Tracer::ptrace("").report(fixture("delicate"), &["calls"]);
    // The ten sleeps, and perhaps a read of the program from disk.
    let voluntary = report.json["threads"][0]["voluntary"].int();
    assert!((1..100).contains(&voluntary), "{voluntary} of over 4,000 switches are the program's");
}

#[test]
fn page_faults_come_from_perf() {
    require!(has_perf(), "perf events are not allowed");
    assert!(
        trace("--faults", "calls").of_type("fault").iter().any(|fault| fault["role"] == "heap")
    );
}

#[test]
fn no_child_escapes_a_filter() {
    assert_eq!(trace(BOTH_WAYS[1], "untraced-children").of_type("spawn").len(), 2);
}

#[test]
fn a_filtered_program_does_not_outlive_its_tracer() {
    let folder = Folder::new();
    let (tracer, pid) = start(&mut delicate(&folder, &format!("{PTRACE} --seccomp-bpf"), "idle"));
    tracer.signal(Signal::SIGKILL);
    until("the program to go", || is_gone(pid));

    let timed = format!("{PTRACE} --seccomp-bpf --duration 2s");
    let (mut tracer, pid) = start(&mut delicate(&folder, &timed, "idle"));
    assert!(tracer.wait().success() && is_gone(pid));
}

#[test]
fn a_stop_signal_stops_the_program_until_it_is_continued() {
    let folder = Folder::new();
    let (mut tracer, pid) = start(&mut delicate(&folder, PTRACE, "idle"));
    send(pid, Signal::SIGSTOP);
    until("the signal to be shown", || folder.read("trace").contains("SIGSTOP"));
    drop(tracer.child.stdin.take());
    std::thread::sleep(Duration::from_millis(200));
    assert!(!is_gone(pid), "it ran on to the end of its input");
    send(pid, Signal::SIGCONT);
    assert!(ends_well(tracer));
}

#[test]
fn ctrl_z_stops_the_tracer_after_the_program() {
    for mode in ["idle", "suspend-politely"] {
        let folder = Folder::new();
        let (mut tracer, pid) = start(delicate(&folder, PTRACE, mode).process_group(0));
        let job = tracer.pid() as i32;
        send(-job, Signal::SIGTSTP);
        until("the tracer to stop", || status(job, "State:").starts_with('T'));
        assert!(status(pid, "State:").starts_with('t'));
        if mode == "suspend-politely" {
            tracer.line_with("tidied");
        }
        send(-job, Signal::SIGCONT);
        assert!(ends_well(tracer));
    }
}

#[test]
fn restart_syscall_names_the_call_that_it_takes_up() {
    let folder = Folder::new();
    let (tracer, pid) = start(&mut delicate(
        &folder,
        "tracer --backend ptrace -e poll,restart_syscall -o trace",
        "serve",
    ));
    until("the wait to begin", || folder.read("trace").contains("600000"));
    // The signal has to reach that thread, and under ptrace even an ignored one interrupts it.
    let waiting = folder
        .read("trace")
        .split_once("in-poll[")
        .unwrap()
        .1
        .split_once(']')
        .unwrap()
        .0
        .parse::<i32>();
    // SAFETY: takes no pointers.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, waiting.unwrap(), libc::SIGWINCH) };
    until("the restart", || {
        folder.read("trace").contains("restart_syscall(<... resuming interrupted poll ...>")
    });
    assert!(ends_well(tracer));
}
