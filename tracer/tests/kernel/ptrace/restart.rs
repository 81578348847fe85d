//! Attaching interrupts every thread, and the program must not notice.

use std::process::Command;

use crate::support::{
    Folder, Run, Running, Tracer, c_program, delicate, process, until, yama_restricts_attaching,
};

const WAITS: usize = 13;

fn may_attach() -> bool {
    nix::unistd::geteuid().is_root() || !yama_restricts_attaching()
}

fn asleep_in_timed_waits() -> Running {
    let mut program = Running::start(&mut Command::new(c_program("timed_waits", "cc")));
    program.line_with("started");
    until("every thread to sleep", || process::states(program.pid()).chars().all(|s| s == 'S'));
    program
}

/// Ends the waits, and returns the lines of the calls that failed.
fn failures(mut program: Running) -> Vec<String> {
    program.child.stdin = None;
    let mut lines: Vec<_> = (0..WAITS).map(|_| program.line_with(": ")).collect();
    program.line_with("ended");
    lines.retain(|line| !line.ends_with(": ok"));
    lines
}

#[test]
fn no_call_fails_for_an_attach() {
    require!(may_attach(), "Yama forbids attaching");
    for options in ["", "-e trace=none"] {
        let (program, folder) = (asleep_in_timed_waits(), Folder::new());
        let mut command = Tracer::ptrace(options).command(&[], &folder.path().join("trace"));
        let mut tracer = Running::start(command.arg("-p").arg(program.pid().to_string()));
        until("the attach", || !folder.read("trace").is_empty());
        assert_eq!(failures(program), [""; 0]);
        assert!(tracer.wait().success());
        assert!(!folder.read("trace").contains("EINTR"), "{}", folder.read("trace"));
    }
}

#[test]
fn nor_for_one_that_is_given_up_half_way() {
    require!(may_attach(), "Yama forbids attaching");
    let (program, folder) = (asleep_in_timed_waits(), Folder::new());
    let mut command = Tracer::ptrace("").command(&[], &folder.path().join("trace"));
    let (_holder, taken) = delicate::start(command.args(["sh", "-c", "echo $$; exec cat"]));
    let line = format!("tracer --backend ptrace -p {},{taken}", program.pid());
    let run = Run::of(&mut folder.command(&line));
    assert!(run.stderr.contains("already being ptraced"), "{}", run.stderr);
    // With the tracer gone, nobody is there to put right the error of the second `connect`.
    let mut failures = failures(program);
    failures.retain(|line| line != "connect: Operation already in progress");
    assert_eq!(failures, [""; 0]);
}
