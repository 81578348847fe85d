//! Loss is counted and shown, memory stays bounded, and the model recovers.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::support::process::{anonymous_kib, freeze, only_child, status};
use crate::support::{Folder, Json, Run, Running, Trace, Tracer, Value, c_program, eventually};

/// Runs `awkward ARGS` with the tracer stopped from its line "ready" until its line "done".
/// Returns the output, and how often the program has left a CPU by then.
fn with_the_reader_stopped(
    verb: &[&str],
    args: &str,
    then: impl FnOnce(&mut Running, &Folder),
) -> (Vec<u8>, u64) {
    let folder = Folder::new();
    let mut command = Tracer::ebpf("--buffer-size 64K").command(verb, &folder.path().join("out"));
    let mut running = Running::start(command.arg(c_program("awkward", "cc")).args(args.split(' ')));
    running.line_with("ready");
    freeze(running.pid());
    // Only some of the floods wait for a line.
    let _ = writeln!(running.child.stdin.as_ref().unwrap());
    running.line_with("done");
    let kinds = ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"];
    let switches =
        kinds.map(|kind| status(only_child(running.pid()), kind).parse::<u64>().unwrap());
    running.signal(Signal::SIGCONT);
    then(&mut running, &folder);
    assert!(running.wait().success());
    (std::fs::read(folder.path().join("out")).unwrap(), switches.iter().sum())
}

#[test]
fn delivered_and_lost_account_for_all_and_every_output_says_so() {
    require!(ebpf);
    const CALLS: u64 = 1_000_000;
    let (recording, switches) = with_the_reader_stopped(
        &["record", "--sample-rate", "0"],
        &format!("flood {CALLS}"),
        |_, _| (),
    );
    let replay = |verb: &[&str]| Tracer::new("").replay(verb, &recording);
    let trace = Trace::of(replay(&["--format", "jsonl"]));
    let (delivered, lost) = (trace.calls("getppid").len() as u64, trace.footer()["lost"].int());
    // Beside the calls, only the last few events can have been lost, and for each switch its two ends and a wake-up.
    assert!(
        lost > 0 && (CALLS..CALLS + 3 * switches + 100).contains(&(delivered + lost)),
        "{delivered} + {lost}"
    );
    assert_eq!(trace.of_type("lost").iter().map(|event| event["count"].int()).sum::<u64>(), lost);
    assert_eq!(trace.footer()["complete"], false);
    for verb in [
        &[][..],
        &["-c"],
        &["report"],
        &["report", "--json"],
        &["export", "--format", "html"],
        &["top", "--batch"],
        &["-e", "trace=none", "--role", "guard"],
    ] {
        assert!(
            String::from_utf8(replay(verb).output).unwrap().contains(&lost.to_string()),
            "{verb:?}"
        );
    }
}

#[test]
fn after_a_loss_the_model_finds_its_way_back() {
    require!(ebpf);
    let mut locals = Vec::new();
    let (output, _) =
        with_the_reader_stopped(&["--format", "jsonl"], "flood-memory 20000", |running, folder| {
            eventually("a survey", || folder.read("out").contains("\"found\"").then_some(()));
            writeln!(running.child.stdin.as_ref().unwrap()).unwrap();
            locals.push(serde_json::from_str::<Value>(&running.line_with("local")).unwrap());
        });
    let trace = Trace::of(Run { output, ..Run::of(&mut std::process::Command::new("true")) });
    assert_eq!(trace.footer()["complete"], false);
    let spawn = trace.of_type("spawn").pop().unwrap();
    assert!(
        spawn["child"] == locals[0]["tid"]
            && spawn["stack"].range("").contains(&locals[0]["addr"].int()),
        "{spawn}"
    );
    let floods = trace
        .of_type("syscall")
        .into_iter()
        .filter(|call| call["args"][1] == "4096" && call["name"] != "mprotect");
    floods.for_each(|call| assert!(call["role"].is_null() || call["role"] == "anon", "{call}"));
}

#[test]
fn behind_a_stalled_output_ebpf_loses_events_in_bounded_memory() {
    require!(ebpf);
    let peak_kib = |calls: u64| {
        let mut command = Tracer::ebpf("--buffer-size 1M").command(&[], Path::new("/dev/stderr"));
        command.arg(c_program("awkward", "cc")).args(["flood", &calls.to_string()]);
        let mut running = Running::start(command.stderr(Stdio::piped()));
        running.line_with("done");
        let peak = anonymous_kib(running.pid());
        let last = BufReader::new(running.child.stderr.take().unwrap()).lines().last();
        assert!(last.unwrap().unwrap().contains("the trace is incomplete"));
        peak
    };
    // Unbounded, the second would hold over 100 MiB more. The look-ahead may hold 40.
    let (few, many) = (peak_kib(300_000), peak_kib(3_000_000));
    assert!(many < few + 50_000, "{few} KiB became {many}");
}

#[test]
fn behind_a_stalled_output_ptrace_holds_the_program_and_loses_nothing() {
    const CALLS: usize = 60_000;
    let mut command = Tracer::ptrace("-e trace=getppid").command(&[], Path::new("/dev/stderr"));
    command.arg(c_program("awkward", "cc")).args(["flood", &CALLS.to_string()]);
    let mut running = Running::start(command.stderr(Stdio::piped()));
    running.line_with("ready");
    let pid = only_child(running.pid());
    let mut before = String::new();
    eventually("the program to be held", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        let now = status(pid, "voluntary_ctxt_switches:");
        (std::mem::replace(&mut before, now.clone()) == now).then_some(())
    });
    let lines = BufReader::new(running.child.stderr.take().unwrap()).lines();
    assert_eq!(lines.filter(|line| line.as_ref().unwrap().contains("getppid() = ")).count(), CALLS);
    assert!(running.wait().success());
}

#[test]
fn one_thread_can_fill_the_rings_of_eight_cpus_and_keeps_its_order() {
    require!(ebpf);
    let folder = Folder::new();
    let script =
        "echo 0-7 >online; mount --bind online /sys/devices/system/cpu/online; exec \"$@\"";
    std::fs::write(folder.path().join("eight"), script).unwrap();
    let line = "unshare -m sh eight tracer --backend ebpf --buffer-size 1M --format jsonl -o out";
    // About 570 KiB of messages, and each ring holds 128.
    let mut running = Running::start(
        folder.command(line).arg(c_program("awkward", "cc")).args(["flood-memory", "2000"]),
    );
    running.line_with("ready");
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", running.pid())).unwrap();
    assert!(maps.matches("bpf-map").count() >= 2 * 8, "{maps}");
    freeze(running.pid());
    writeln!(running.child.stdin.as_ref().unwrap()).unwrap();
    running.line_with("done");
    running.signal(Signal::SIGCONT);
    drop(running.child.stdin.take());
    assert!(running.wait().success());

    let trace = Trace::of(Run::that_wrote(&folder.path().join("out")));
    let is_floods = |call: &&Value| call["args"][1] == "4096" && call["name"] != "mprotect";
    let calls: Vec<_> = trace.of_type("syscall").into_iter().filter(is_floods).collect();
    assert_eq!((trace.footer()["lost"].int(), calls.len()), (0, 4000));
    assert!(calls.chunks(2).all(|pair| pair[0]["name"] == "mmap" && pair[1]["name"] == "munmap"));
}
