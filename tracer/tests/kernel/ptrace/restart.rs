//! Attaching, detaching and ignored signals all disturb a thread, and the program must not notice.

use std::process::Command;

use crate::support::{
    Folder, Json, Run, Running, Tracer, Value, c_program, delicate, process, until,
    yama_restricts_attaching,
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

#[test]
fn nor_for_a_detach() {
    require!(may_attach(), "Yama forbids attaching");
    let mut program =
        Running::start(Command::new(c_program("deadlines", "cc")).args(["loop", "1"]));
    program.line_with("started");
    for _ in 0..20 {
        let run = Tracer::ptrace("--duration 20ms").run(&[], ["-p", &program.pid().to_string()]);
        assert!(run.status.success(), "{}", run.stderr);
    }
    program.child.stdin = None;
    assert_eq!(program.line_with("failures"), "failures: 0");
}

/// `sigtimedwait` and the rest report a timeout as `EAGAIN`, and `epoll_wait` as a success.
fn assert_timed_out(wait: &Value, millis: u64) {
    let errno = if wait["call"] == "epoll_wait" { 0 } else { libc::EAGAIN };
    assert!(wait["errno"] == errno && wait["ms"].int() >= millis - 1, "{wait}");
}

/// The signals come more often than the timeout, so one that started over would never end.
#[test]
fn an_ignored_signal_neither_fails_a_call_nor_puts_its_timeout_off() {
    for options in ["", "-e trace=none", "-e trace=none --seccomp-bpf"] {
        let run = Tracer::ptrace(options)
            .run(&[], [c_program("deadlines", "cc"), "ignored".into(), "300".into()]);
        assert_eq!(run.truth("wait").len(), 4);
        run.truth("wait").iter().for_each(|wait| assert_timed_out(wait, 300));
        assert!(!String::from_utf8_lossy(&run.output).contains("EINTR"));
    }
}

#[test]
fn a_handled_signal_still_fails_it() {
    let trace = Tracer::ptrace("").trace(c_program("deadlines", "cc"), &["handled", "600000"]);
    assert!(trace.run.truth("wait").iter().all(|wait| wait["errno"] == libc::EINTR));
    assert_eq!(trace.calls("semtimedop")[0]["errno"], "EINTR", "{}", trace.calls("semtimedop")[0]);
}

#[test]
fn a_timeout_does_not_start_over_at_an_attach() {
    require!(may_attach(), "Yama forbids attaching");
    require!(std::fs::exists("/proc/self/sched").unwrap(), "the kernel has no /proc/PID/sched");
    let mut program =
        Running::start(Command::new(c_program("deadlines", "cc")).args(["quiet", "5000"]));
    program.line_with("started");
    until("every thread to sleep", || process::states(program.pid()).chars().all(|s| s == 'S'));
    std::thread::sleep(std::time::Duration::from_secs(3));
    Tracer::ptrace("").run(&[], ["-p", &program.pid().to_string()]);
    for _ in 0..4 {
        let wait: Value = serde_json::from_str(&program.line_with("wait")).unwrap();
        assert_timed_out(&wait, 5000);
        assert!(wait["ms"].int() < 8000, "{wait}");
    }
}
