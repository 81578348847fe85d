//! The sample timers run only on the CPUs that the program uses.

use std::fs;

use crate::support::{Folder, Json, Report, Run, Running, Value, until};

/// How often each CPU's timer has fired, as the kernel's own tool reads it from the tracer's map.
fn firings(tracer: &Running) -> Vec<u64> {
    let bpftool = |line: String| {
        let run = Run::of(&mut Folder::new().command(&format!("bpftool -j map {line}")));
        serde_json::from_str::<Value>(&run.stdout).unwrap()
    };
    let infos = fs::read_dir(format!("/proc/{}/fdinfo", tracer.pid())).unwrap().flatten();
    let infos: String = infos.filter_map(|info| fs::read_to_string(info.path()).ok()).collect();
    let mut ids = infos.lines().filter_map(|line| line.strip_prefix("map_id:"));
    let id = ids.find(|id| bpftool(format!("show id {id}"))["name"] == "TIMER_SLOTS").unwrap();
    let count =
        |slot: &Value| slot["value"].list()[12..16].iter().rfold(0, |sum, it| sum << 8 | it.int());
    bpftool(format!("dump id {id}")).list().iter().map(count).collect()
}

fn start(folder: &Folder, script: &str) -> Running {
    let mut command = folder.command("taskset 1 tracer report --json -o report sh -c");
    let mut tracer = Running::start(command.arg(format!("echo ready; {script}")));
    tracer.line_with("ready");
    tracer
}

#[test]
fn no_timer_fires_where_the_program_cannot_run_or_while_it_sleeps() {
    require!(ebpf);
    require!(tool "bpftool");
    let folder = Folder::new();
    let tracer = start(&folder, "while [ ! -e stop ]; do :; done; exec cat");
    until("samples", || firings(&tracer)[0] > 50);
    fs::write(folder.path().join("stop"), "").unwrap();
    until("the timer to stop", || {
        let before = firings(&tracer);
        std::thread::sleep(std::time::Duration::from_millis(300));
        firings(&tracer) == before
    });
    assert!(firings(&tracer)[1..].iter().all(|&count| count == 0));
    assert!(tracer.succeeds_at_the_end_of_its_input());
}

/// Only a guest of `cargo xtask vm-test` has a CPU that may be taken away meanwhile.
#[test]
fn a_cpu_is_sampled_when_the_program_comes_to_it() {
    require!(ebpf);
    require!(std::path::Path::new("/sys/devices/system/cpu/cpu1").exists(), "it needs two CPUs");
    let set_online = |state| {
        if std::env::var_os("TRACER_TEST_PREBUILT").is_some() {
            fs::write("/sys/devices/system/cpu/cpu1/online", state).unwrap();
        }
    };
    let folder = Folder::new();
    set_online("0");
    let spin = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done";
    let mut tracer = start(&folder, &format!("cat; exec taskset 2 sh -c '{spin}'"));
    set_online("1");
    tracer.child.stdin = None;
    assert!(tracer.wait().success());
    let report = Report::of(Run::that_wrote(&folder.path().join("report")));
    let sampled: u64 = report.json["profile"].list().iter().map(|row| row["self_ns"].int()).sum();
    let ran = report.json["threads"][0]["running_ns"].int();
    assert!(sampled > ran / 2, "{sampled} of {ran}");
}
