//! Outputs that stall or are interrupted, and who may read them.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::process::{self, is_gone};
use crate::support::{Folder, Json, Run, Running, Trace, Tracer, backends, c_program, until};

/// A flood of calls, traced into a pipe that nobody reads.
struct Stalled {
    tracer: Running,
    command: u32,
    pipe: std::io::PipeReader,
}

impl Stalled {
    /// The events go to standard error, so the tracer's own messages are stalled too.
    fn start(backend: &str, options: &str) -> Self {
        let (pipe, events) = std::io::pipe().unwrap();
        let mut tracer = crate::support::tracer();
        tracer.args(["--backend", backend, "--buffer-size", "64K", "--format", "jsonl"]);
        tracer.args(options.split_whitespace()).stderr(events);
        let tracer = Running::start(tracer.arg(c_program("awkward", "cc")).arg("flood"));
        let mut command = None;
        until("the output to stall", || {
            let read =
                |name| fs::read_to_string(format!("/proc/{0}/task/{0}/{name}", tracer.pid()));
            command = command.or(read("children").unwrap().trim().parse().ok());
            command.is_some() && read("wchan").unwrap().contains("pipe_write")
        });
        Self { tracer, command: command.unwrap(), pipe }
    }
}

#[test]
fn a_duration_ends_the_command_behind_a_stalled_output() {
    for backend in backends() {
        let Stalled { mut tracer, command, mut pipe } = Stalled::start(backend, "--duration 2s");
        until("the command to end", || is_gone(command));
        let mut output = Vec::new();
        pipe.read_to_end(&mut output).unwrap();
        let status = tracer.wait();
        assert_eq!(status.code(), Some(0));
        let lines = output.split_inclusive(|&byte| byte == b'\n');
        let output = lines.filter(|line| line.starts_with(b"{")).flatten().copied().collect();
        let trace = Trace::of(Run { status, stdout: String::new(), stderr: String::new(), output });
        assert!(trace.footer().is_object() && trace.of_type("exit").is_empty());
    }
}

#[test]
fn one_signal_ends_both_the_tracer_and_the_command_behind_a_stalled_output() {
    for backend in backends() {
        for (options, signal) in
            [("", Signal::SIGTERM), ("", Signal::SIGINT), ("--duration 2s", Signal::SIGTERM)]
        {
            let mut stalled = Stalled::start(backend, options);
            if !options.is_empty() {
                until("the command to end", || is_gone(stalled.command));
            }
            stalled.tracer.signal(signal);
            assert_eq!(stalled.tracer.wait().code(), Some(128 + signal as i32));
            until("the command to end", || is_gone(stalled.command));
        }
    }
}

#[test]
fn a_trace_is_no_longer_than_its_duration_however_far_behind_the_tracer_is() {
    for tracer in Tracer::each("--duration 500ms --buffer-size 1M") {
        let (folder, flood) = (Folder::new(), c_program("awkward", "cc"));
        let path = folder.path().join("report");
        let mut running =
            Running::start(tracer.command(&["report", "--json"], &path).arg(flood).arg("flood"));
        running.line_with("ready");
        // As though the machine were too busy to run it. It may have ended already, unreaped.
        running.signal(Signal::SIGSTOP);
        std::thread::sleep(std::time::Duration::from_secs(1));
        running.signal(Signal::SIGCONT);
        assert_eq!(running.wait().code(), Some(0));
        let report: serde_json::Value = serde_json::from_str(&folder.read("report")).unwrap();
        assert!(report["duration_ns"].int() <= 500_000_000, "{}", report["duration_ns"]);
    }
}

fn files_in(folder: &Folder) -> Vec<String> {
    let entries = fs::read_dir(folder.path()).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn an_interrupted_replay_says_so_and_leaves_nothing_behind() {
    let recording = Tracer::new("").record("true", &[]).output;
    for verb in ["export --format html", "export --format perfetto", "report", "top --batch", ""] {
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
            let folder = Folder::new();
            fs::write(folder.path().join("out"), "precious").unwrap();
            let log = File::create(folder.path().join("log")).unwrap();
            let line = format!("env --default-signal tracer {verb} -o out --from -");
            let mut tracer = Running::start(folder.command(&line).stderr(log));
            let input = tracer.child.stdin.as_mut().unwrap();
            input.write_all(&recording[..recording.len() / 2]).unwrap();
            until("it to wait for the rest", || {
                process::of_each_thread(tracer.pid(), "wchan")[0].contains("pipe_read")
            });
            assert!(files_in(&folder)[2].ends_with(".partial"));
            tracer.signal(signal);
            assert_eq!(tracer.wait().signal(), Some(signal as i32));
            assert!(folder.read("log").contains("out was not written"), "{}", folder.read("log"));
            assert_eq!(files_in(&folder), ["log", "out"]);
            assert_eq!(folder.read("out"), "precious");
        }
    }
}

#[test]
fn a_recording_that_is_cut_short_by_force_is_kept_and_named() {
    let folder = Folder::new();
    fs::write(folder.path().join("saved"), "precious").unwrap();
    let (_unread, events) = std::io::pipe().unwrap();
    let log = File::create(folder.path().join("log")).unwrap();
    let mut command =
        folder.command("tracer -o - --record saved dd if=/dev/zero of=/dev/null bs=1");
    let mut tracer = command.stdout(events).stderr(log).spawn().unwrap();
    until("the output to stall", || {
        process::of_each_thread(tracer.id(), "wchan")[0].contains("pipe_write")
    });
    process::send(tracer.id(), Signal::SIGTERM);
    assert_eq!(tracer.wait().unwrap().code(), Some(128 + libc::SIGTERM));
    let (log, files) = (folder.read("log"), files_in(&folder));
    assert!(log.contains("nothing reads the output") && log.contains(&files[2]), "{log}");
    assert_eq!(folder.read("saved"), "precious");
}

#[test]
fn a_file_that_holds_calls_is_its_owners_alone() {
    for (options, mode) in [
        ("export --format perfetto", 0o600),
        ("export --format html", 0o600),
        ("export --format jsonl", 0o600),
        ("export --format text", 0o600),
        ("--format jsonl", 0o600),
        ("", 0o600),
        ("top --batch", 0o600),
        ("report", 0o644),
        ("-c", 0o644),
    ] {
        let folder = Folder::new();
        let script = format!(
            "umask 022; : >old; for out in new old; do $0 {options} --backend ptrace -o $out true; done"
        );
        let mut shell = Command::new("sh");
        shell.args(["-ec", &script]).arg(crate::support::tracer().get_program());
        assert!(Run::of(shell.current_dir(folder.path())).status.success());
        for name in ["new", "old"] {
            let found = folder.path().join(name).metadata().unwrap().permissions().mode() & 0o777;
            assert_eq!(found, mode, "{options} -o {name}");
        }
    }
}
