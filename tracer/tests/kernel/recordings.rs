//! Recording, replaying, and recordings that have come to harm.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::support::{
    Folder, Json, Report, Run, Running, Trace, Tracer, c_program, eventually, listed, target,
    tracer,
};

const EVERY_TARGET: [&str; 19] = [
    "bump_arena 2 2000",
    "cost 50",
    "createcost 200",
    "deadlock 1",
    "false_sharing 2 100000",
    "four_threads 20",
    "green_threads 2 3 2",
    "hello_thread",
    "locality 1",
    "locks 5",
    "overflow",
    "oversub 8 5",
    "paging",
    "pool 500",
    "reuse 100",
    "round_robin 50",
    "stacksize 5",
    "syscall_overhead 1000",
    "tokio_echo 200",
];

#[test]
fn replay_prints_what_the_live_run_did() {
    require!(ebpf);
    let folder = Folder::new();
    for (line, options) in EVERY_TARGET
        .iter()
        .zip(["", "--format jsonl", "-tt -T -y -k -s 100 --faults -C"].iter().cycle())
    {
        let mut words = line.split(' ');
        Run::of(
            folder
                .command(&format!("tracer {options} --buffer-size 128M --record saved -o live"))
                .arg(target(words.next().unwrap()))
                .args(words),
        );
        let replayed = Run::of(&mut folder.command(&format!("tracer {options} --from saved")));
        assert!(
            replayed.status.success() && replayed.stdout.contains("execve"),
            "{line}: {}",
            replayed.stderr
        );
        assert!(replayed.stdout == folder.read("live"), "{line} {options}");
    }
}

#[test]
fn a_recording_is_private_and_needs_neither_the_binary_nor_a_file() {
    let folder = Folder::new();
    std::fs::copy(target("locks"), folder.path().join("app")).unwrap();
    // A copy is still open for writing in any child that another test has just forked.
    eventually("the copy to run", || {
        Run::of(&mut folder.command("tracer record -o saved ./app 1"))
            .status
            .success()
            .then_some(())
    });
    std::fs::remove_file(folder.path().join("app")).unwrap();
    assert_eq!(folder.path().join("saved").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let cat = folder.command("cat saved").stdout(Stdio::piped()).spawn().unwrap().stdout.unwrap();
    assert!(
        Run::of(tracer().args(["--from", "-"]).stdin(cat))
            .stdout
            .contains("mutex locks::STATIC_MUTEX at locks.rs:")
    );
}

#[test]
fn a_window_keeps_the_roles_from_before_it() {
    let recording = Tracer::new("").record(target("four_threads"), &["300"]).output;
    let replay =
        |options: &str| Trace::of(Tracer::new(options).replay(&["--format", "jsonl"], &recording));
    let whole = replay("");
    let (since, until) =
        (whole.of_type("spawn")[3]["ts"].int() + 1, whole.calls("exit_group")[0]["ts"].int() - 1);
    let window = replay(&format!("--since {since}ns --until {until}ns"));
    assert!(window.of_type("spawn").is_empty() && window.calls("exit_group").is_empty());
    assert_eq!(
        window.calls("madvise"),
        whole
            .calls("madvise")
            .into_iter()
            .filter(|call| call["ts"].int() >= since)
            .collect::<Vec<_>>()
    );
    assert!(
        window.calls("madvise").iter().any(|call| call["role"] == "stack")
            && window.footer()["complete"] == true
    );
    let report = Report::of(
        Tracer::new(&format!("--since {since}ns --until {until}ns"))
            .replay(&["report", "--json"], &recording),
    );
    assert_eq!(
        (report.json["duration_ns"].int(), report.json["processes"][0]["spawns"].int()),
        (until - since, 0)
    );
}

fn is_incomplete_but_has_its_start(recording: &[u8]) {
    let trace = Trace::of(Tracer::new("").replay(&["--format", "jsonl"], recording));
    assert!(
        trace.run.stderr.contains("incomplete") && trace.footer()["complete"] == false,
        "{}",
        trace.run.stderr
    );
    assert_eq!(trace.calls("execve").len(), 1);
}

#[test]
fn a_killed_recorder_leaves_what_it_had() {
    let folder = Folder::new();
    let mut running = Running::start(&mut folder.command("tracer record -o saved cat"));
    eventually("the first events", || {
        Run::of(&mut folder.command("tracer --from saved")).stdout.contains("read(0").then_some(())
    });
    running.signal(Signal::SIGKILL);
    running.wait();
    is_incomplete_but_has_its_start(&std::fs::read(folder.path().join("saved")).unwrap());
}

#[test]
fn a_full_disk_destroys_nothing_and_keeps_what_fitted() {
    require!(root);
    let folder = Folder::new();
    let script = r#"mkdir disk; mount -t tmpfs -o size=100k none disk; echo precious > disk/saved
        "$0" record -o disk/saved "$1" flood; echo "status $?"; cat disk/saved; cp disk/*.partial partial"#;
    let mut shell = Command::new("unshare");
    let run = Run::of(
        shell
            .args(["-m", "sh", "-c", script])
            .arg(tracer().get_program())
            .arg(c_program("awkward", "cc"))
            .current_dir(folder.path()),
    );
    assert!(
        run.stdout.ends_with("status 1\nprecious\n") && run.stderr.contains("No space left"),
        "{}{}",
        run.stdout,
        run.stderr
    );
    is_incomplete_but_has_its_start(&std::fs::read(folder.path().join("partial")).unwrap());
}

#[test]
fn a_call_takes_under_eight_bytes() {
    require!(ebpf);
    let recording = Tracer::ebpf("--buffer-size 64M")
        .record(c_program("awkward", "cc"), &["flood", "200000"])
        .output;
    let report = Report::of(Tracer::new("").replay(&["report", "--json"], &recording));
    assert!(
        report.json["syscalls"]
            .list()
            .iter()
            .any(|row| row["name"] == "getppid" && row["calls"] == 200_000)
    );
    assert!(recording.len() <= 8 * 200_000, "{} bytes", recording.len());
}

/// A launch, an attach and a flight recorder each yield Records that the others do not.
#[test]
fn recordings_of_every_version_open_whole() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings");
    for name in ["v1-launch", "v1-attach", "v1-dump", "v2-launch", "v2-attach", "v2-dump"] {
        let recording = std::fs::read(dir.join(format!("{name}.trec"))).unwrap();
        let trace = Trace::of(Tracer::new("--faults").replay(&["--format", "jsonl"], &recording));
        assert_eq!(trace.footer()["complete"], true);
        let report = Report::of(Tracer::new("").replay(&["report", "--json"], &recording));
        let mut counts = std::collections::BTreeMap::new();
        trace.events.iter().for_each(|event| {
            *counts
                .entry(format!(
                    "{} {}",
                    event["type"].text(),
                    event["role"].as_str().unwrap_or("-")
                ))
                .or_insert(0) += 1
        });
        let memory = &report.json["memory"][0];
        let findings: Vec<_> = report.json["findings"]
            .list()
            .iter()
            .map(|finding| finding["message"].text())
            .collect();
        let summary = format!(
            "{}\n{counts:#?}\n{findings:#?}\n{} at the peak, {} resident\nsampling: {}",
            trace.events[0],
            memory["peak_bytes"],
            memory["resident"]["bytes"],
            report.json["sampling"]
        );
        insta::with_settings!({ snapshot_path => &dir, prepend_module_to_snapshot => false, omit_expression => true }, { insta::assert_snapshot!(name, summary) });
    }
}

/// `cargo xtask vm-test --arm64` runs this too, so both architectures must give these very texts.
#[test]
fn a_recording_reads_the_same_on_either_architecture() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings");
    for name in ["x86_64", "aarch64"] {
        let recording = std::fs::read(listed(dir.join(format!("{name}.trec")))).unwrap();
        listed(dir.join(format!("{name}.snap")));
        let text = |verb: &[&str]| {
            String::from_utf8(Tracer::new("").replay(verb, &recording).output).unwrap()
        };
        // These calls are the ones whose numbers, flags or structs differ.
        let calls = text(&[
            "-n",
            "-qq",
            "-e",
            "trace=openat,%%stat,clone,/^epoll,mprotect,set_tid_address",
        ]);
        let both = calls + &text(&["report", "--only", "findings,memory,locks"]);
        insta::with_settings!({ snapshot_path => &dir, prepend_module_to_snapshot => false, omit_expression => true }, { insta::assert_snapshot!(name, both) });
    }
}

#[test]
fn a_window_that_the_trace_never_reaches_holds_nothing() {
    let recording = Tracer::new("").record(target("hello_thread"), &[]).output;
    let report = Report::of(Tracer::new("--since 1h").replay(&["report", "--json"], &recording));
    assert_eq!((report.json["duration_ns"].int(), report.json["syscalls"].list().len()), (0, 0));
}

#[test]
fn a_recording_on_standard_output_is_kept_clear_of_the_commands() {
    let output =
        tracer().args(["--record", "-", "-o", "/dev/null", "echo", "noise"]).output().unwrap();
    let trace = Trace::of(Tracer::new("").replay(&["--format", "jsonl"], &output.stdout));
    assert!(trace.footer()["complete"] == true && output.stderr.ends_with(b"noise\n"));
}
