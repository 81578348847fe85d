//! io_uring: its operations, and its workers, which the kernel starts and which never make a call.

use crate::support::{Folder, Json, Running, Trace, Tracer, Value, c_program};

fn assert_made_no_call(trace: &Trace, worker: &Value) {
    let own: Vec<_> =
        trace.of_type("syscall").into_iter().filter(|call| call["tid"] == worker["tid"]).collect();
    assert!(own.is_empty(), "{own:?}");
}

#[test]
fn a_worker_has_a_spawn_and_no_calls() {
    require!(ebpf);
    let folder = Folder::new();
    let trace = Tracer::ebpf("")
        .trace(c_program("io_workers", "cc"), &[folder.path().join("fifo").to_str().unwrap()]);
    let workers = trace.run.truth("worker");
    require!(!workers.is_empty(), "io_uring is turned off");
    for worker in &workers {
        let spawn =
            trace.of_type("spawn").into_iter().find(|spawn| spawn["child"] == worker["tid"]);
        assert!(
            spawn.is_some_and(|spawn| spawn["child_name"].text().starts_with("iou-wrk-")),
            "{worker}"
        );
        assert_made_no_call(&trace, worker);
    }
}

#[test]
fn a_worker_that_is_found_is_in_no_call() {
    require!(root);
    let disabled = std::fs::read_to_string("/proc/sys/kernel/io_uring_disabled");
    require!(!disabled.is_ok_and(|level| level.trim() == "2"), "io_uring is turned off");
    let folder = Folder::new();
    let mut program = std::process::Command::new(c_program("io_workers", "cc"));
    let mut running = Running::start(program.arg(folder.path().join("fifo")));
    let worker: Value = running.line_with("worker").parse().unwrap();
    running.line_with("ready");
    for tracer in Tracer::each("--duration 200ms") {
        let trace =
            Trace::of(tracer.run(&["--format", "jsonl"], ["-p", &running.pid().to_string()]));
        assert!(!trace.calls("read").is_empty(), "{}", trace.run.stderr);
        assert_made_no_call(&trace, &worker);
    }
}

#[test]
fn each_operation_is_an_event_with_its_thread_descriptor_and_time() {
    require!(ebpf);
    let folder = Folder::new();
    let path = folder.path().join("file").display().to_string();
    let recording = Tracer::ebpf("").record(c_program("ring_io", "cc"), &[&path]);
    require!(!recording.truth("ring").is_empty(), "io_uring is turned off");
    let (_, trace) = recording.report_and_events();
    let opened = trace.calls("openat").into_iter().rfind(|call| call["errno"].is_null()).unwrap();
    let operations = trace.of_type("io_uring");
    assert!(operations.iter().all(|it| it["fd"] == opened["ret"] && it["tid"] == opened["tid"]));

    let of_step = |step| operations.iter().filter(move |it| it["step"] == step);
    let done: Vec<_> = of_step("complete").map(|it| (it["name"].text(), it["ret"].int())).collect();
    assert_eq!(done, [&[("WRITE", 1000); 5][..], &[("FSYNC", 0), ("READ", 10)]].concat());
    assert_eq!(of_step("submit").count(), done.len());
    for (submitted, completed) in of_step("submit").zip(of_step("complete")) {
        assert_eq!(completed["dur"].int(), completed["ts"].int() - submitted["ts"].int());
    }
}

#[test]
fn ptrace_says_that_it_cannot_see_operations() {
    let folder = Folder::new();
    let path = folder.path().join("file").display().to_string();
    let trace = Tracer::ptrace("").trace(c_program("ring_io", "cc"), &[&path]);
    require!(!trace.run.truth("ring").is_empty(), "io_uring is turned off");
    assert!(trace.run.stderr.contains("operations of an io_uring"), "{}", trace.run.stderr);
}
