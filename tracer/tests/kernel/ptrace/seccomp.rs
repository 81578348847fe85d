use nix::sys::signal::Signal;

use crate::roles::agrees_with_every_thread;
use crate::support::process::{is_gone, only_child, status};
use crate::support::{Folder, Json, Running, Tracer, delicate, target, until};

fn filtered(calls: &str) -> Tracer {
    Tracer::ptrace(&format!("--seccomp-bpf -e trace={calls}"))
}

#[test]
fn a_filter_changes_no_role() {
    for calls in ["%memory,sigaltstack", "mmap,brk,sigaltstack"] {
        let trace = filtered(calls).trace(target("four_threads"), &["20"]);
        assert_eq!(agrees_with_every_thread(&trace).len(), 4);
    }
    let trace = filtered("none").trace(target("overflow"), &[]);
    assert_eq!(trace.of_type("signal")[0]["role"], "guard");
}

#[test]
fn an_exec_from_a_thread_pairs_with_its_return() {
    let trace = delicate::trace(&filtered("execve"), "exec-from-thread");
    let execs = trace.calls("execve");
    assert_eq!(execs.iter().map(|call| &call["ret"]).collect::<Vec<_>>(), [0, 0]);
    let last_exit = trace.of_type("exit").pop().unwrap();
    assert_eq!((&last_exit["tid"], last_exit["thread"].text()), (&execs[0]["pid"], "exe"));
}

#[test]
fn a_name_given_by_another_thread_is_seen() {
    let trace = delicate::trace(&filtered("none"), "rename-another");
    assert_eq!(trace.of_type("exit")[0]["thread"], "from-outside");
}

#[test]
fn no_child_escapes() {
    assert_eq!(delicate::trace(&filtered("none"), "untraced-children").of_type("spawn").len(), 2);
}

#[test]
fn there_is_a_filter_only_on_request() {
    let filters = |pid| status(pid, "Seccomp_filters:").parse::<u32>().unwrap();
    for (tracer, added) in [(Tracer::ptrace("-e trace=mmap"), 0), (filtered("mmap"), 1)] {
        let folder = Folder::new();
        let (tracer, pid) = delicate::start(&mut delicate::command(&folder, &tracer, "idle"));
        assert_eq!(filters(pid), filters(std::process::id()) + added);
        assert!(tracer.succeeds_at_the_end_of_its_input());
    }
}

#[test]
fn no_filtered_process_outlives_its_tracer() {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let folder = Folder::new();
        let mut command = filtered("none").command(&[], &folder.path().join("trace"));
        let script = "trap '' TERM; sleep 1000 & echo ready; wait";
        let mut tracer = Running::start(command.args(["sh", "-c", script]));
        tracer.line_with("ready");
        let shell = only_child(tracer.pid());
        let family = [shell, only_child(shell)];
        tracer.signal(signal);
        until("both to go", || family.into_iter().all(is_gone));
    }
}

#[test]
fn a_filtered_program_ends_with_the_duration() {
    let (folder, timed) = (Folder::new(), Tracer::ptrace("--seccomp-bpf --duration 2s"));
    let (mut tracer, pid) = delicate::start(&mut delicate::command(&folder, &timed, "idle"));
    assert!(tracer.wait().success() && is_gone(pid));
}
