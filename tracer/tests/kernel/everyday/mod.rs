//! Everyday faults by every way of tracing, and what the report offers around them.

mod checks;
mod io;
mod processes;
mod redaction;

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use crate::support::{Folder, Json, Report, Run, Running, Tracer, Value, c_program, planted};

/// A program of `planted`, the kind of its fault, and the function to blame.
pub const FAULTS: [(&str, &str, &str); 6] = [
    ("caught_panic", "panic", "parse_port"),
    ("forgotten_files", "descriptor-leak", "load_template"),
    ("forgotten_threads", "thread-leak", "start_watcher"),
    ("unbounded_cache", "memory-growth", "remember"),
    ("unbuffered_writes", "small-io", "write_rows"),
    ("retry_on_eagain", "spinning", "receive_byte"),
];

pub fn assert_blames(report: &Report, kind: &str, function: &str) {
    let finding = report.finding(kind);
    let blamed = finding["stack"][0]["function"].as_str();
    assert!(blamed.is_some_and(|blamed| blamed.ends_with(function)), "{finding}");
}

fn run(folder: &Folder, line: &str) -> Run {
    Run::of(&mut folder.command(&line.replace("planted", planted().to_str().unwrap())))
}

#[test]
fn a_recording_made_by_ptrace_names_each_fault() {
    for (program, kind, function) in FAULTS {
        let recording = Tracer::ptrace("").record(planted(), &[program]).output;
        assert_blames(
            &Report::of(Tracer::new("").replay(&["report", "--json"], &recording)),
            kind,
            function,
        );
    }
}

#[test]
fn a_leak_is_found_on_attaching_with_the_time_that_is_left() {
    require!(ebpf);
    // The shell waits until the tracer has attached, with descriptors that the tracer has not seen it get.
    let script = format!(
        "ulimit -n 1000; exec 7</dev/null; echo ready; read go; exec {} forgotten_files",
        planted().display()
    );
    let mut program = Running::start(Command::new("sh").args(["-c", &script]));
    program.line_with("ready");
    let (folder, pid) = (Folder::new(), program.pid());
    let mut recorder =
        Running::start(&mut folder.command(&format!("tracer record -o a.trec -p {pid}")));
    crate::support::until("the trace", || {
        folder.path().join("a.trec").metadata().is_ok_and(|file| file.len() > 100)
    });
    program.child.stdin = None;
    recorder.wait();

    let report = Report::of(
        Tracer::new("")
            .replay(&["report", "--json"], &std::fs::read(folder.path().join("a.trec")).unwrap()),
    );
    assert_blames(&report, "descriptor-leak", "load_template");
    let limit = &report.json["limits"][0]["descriptors"];
    assert!(
        limit["value"] == 1000 && limit["peak"].int() > 100 && limit["time_left_ns"].int() > 0,
        "{limit}"
    );
}

#[test]
fn growth_is_found_through_musls_malloc() {
    require!(ebpf);
    require!(tool "musl-gcc");
    let report = Tracer::ebpf("").report(c_program("growing", "musl-gcc -static"), &[]);
    assert_blames(&report, "memory-growth", "keep_a_block");
}

#[test]
fn a_server_with_ever_more_clients_leaks_nothing() {
    for tracer in Tracer::each("") {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut command = tracer.command(&["report", "--json"], file.path());
        let mut server = Running::start(command.arg(c_program("growing", "cc")).arg("clients"));
        let port = server.line_with("port").parse::<Value>().unwrap()["port"].int() as u16;
        let mut clients = Vec::new();
        for _ in 0..300 {
            clients.push(TcpStream::connect(("127.0.0.1", port)).unwrap());
            std::thread::sleep(Duration::from_millis(3));
        }
        clients[299].write_all(b".").unwrap();
        server.wait();
        let report = Report::of(Run::that_wrote(file.path()));
        assert!(report.json["limits"][0]["descriptors"]["peak"].int() >= 300);
        assert_eq!(report.kinds_of_finding(), [""; 0]);
    }
}

#[test]
fn the_weight_of_memory_is_on_the_code_that_touches_what_an_allocator_has_reserved() {
    require!(ebpf);
    let library = format!("/usr/lib/{}-linux-gnu/libmimalloc.so.2", std::env::consts::ARCH);
    require!(std::path::Path::new(&library).exists(), "libmimalloc.so.2 is not installed");
    let export = ["export", "--format", "folded", "--weight", "memory"];
    let run = Tracer::ebpf("").run(&export, [planted(), "unbounded_cache_on_mimalloc".into()]);
    let folded = String::from_utf8(run.output).unwrap();
    let weight = |function: &str| -> u64 {
        let lines = folded.lines().filter(|line| line.contains(function));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
    };
    assert!(
        weight("remember") > 10 * weight("build_response") && weight("") < 400 << 20,
        "{folded}"
    );
}

#[test]
fn a_panic_has_its_message_its_task_and_its_count() {
    for tracer in Tracer::each("") {
        let report = tracer.report(planted(), &["panic_in_task"]);
        let (finding, printed) = (report.finding("panic"), &report.run.stderr);
        let mut lines = printed.lines().skip_while(|line| !line.contains("panicked at"));
        let place =
            lines.next().unwrap().split_once("panicked at ").unwrap().1.trim_end_matches(':');
        let message = finding["message"].text();
        assert!(message.contains(place) && message.ends_with(lines.next().unwrap()), "{message}");
        assert_eq!(finding["tasks"].list().len(), 1);
        let count = printed.matches("panicked at").count();
        assert!(
            count == 1 || finding["evidence"][0].text().contains(&format!(" {count} times")),
            "{finding}"
        );
    }
}

#[test]
fn a_report_is_brief_and_has_symptoms_under_their_cause() {
    let folder = Folder::new();
    std::fs::write(
        folder.path().join("a.trec"),
        crate::support::Recording::stored("forgotten_threads").0,
    )
    .unwrap();
    let brief = run(&folder, "tracer report --from a.trec").stdout;
    assert!(brief.lines().count() <= 48 && brief.contains("Where the time went"), "{brief}");
    assert!(
        brief.find("[thread-leak]").unwrap() < brief.find("Symptom: [arena-growth]").unwrap(),
        "{brief}"
    );
    assert!(run(&folder, "tracer report --all --from a.trec").stdout.contains("System calls"));

    let blind = run(&folder, "tracer report -e trace=mmap --sample-rate 0 true").stdout;
    assert!(
        ["could not have shown", "-e has left calls out", "no stacks were sampled"]
            .iter()
            .all(|gap| blind.contains(gap)),
        "{blind}"
    );
}
