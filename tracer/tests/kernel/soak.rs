//! Ten minutes of thread churn, forks and reused tids. `cargo xtask test -- --ignored soak` runs it.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::process::Stdio;
use std::time::Duration;

use crate::support::{Json, Value, target, tracer};

const MINUTES: u64 = 10;

/// Each tid's stacks, in the order of its lives.
type Stacks = HashMap<u64, Vec<Range<u64>>>;

fn json_lines(stream: impl Read) -> impl Iterator<Item = Value> {
    BufReader::new(stream).lines().filter_map(|line| serde_json::from_str(&line.unwrap()).ok())
}

#[test]
#[ignore = "it takes ten minutes"]
fn memory_stays_flat_and_roles_stay_right() {
    require!(ebpf);
    let (reuse, seconds) = (target("reuse"), MINUTES * 60);
    let script =
        format!("while ((SECONDS < {seconds})); do {} 100 spawn; sleep 0.1; done", reuse.display());
    let mut command = tracer();
    command.args(["--backend", "ebpf", "--format", "jsonl", "-e", "clone3", "bash", "-c", &script]);
    let mut child =
        command.env("TRUTH", "1").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (truths, events) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
    let said = std::thread::spawn(|| {
        let mut stacks = Stacks::new();
        for truth in json_lines(truths).filter(|truth| truth["truth"] == "thread") {
            stacks.entry(truth["tid"].int()).or_default().push(truth.range("stack_"));
        }
        stacks
    });
    let seen = std::thread::spawn(|| {
        let mut stacks = Stacks::new();
        for event in json_lines(events) {
            assert_ne!(event["type"], "lost");
            if event["type"] == "spawn" && event["child_pid"] == event["pid"] {
                stacks.entry(event["child"].int()).or_default().push(event["stack"].range(""));
            }
        }
        stacks
    });
    let heap_kib = |_| {
        std::thread::sleep(Duration::from_secs(59));
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let by_minute: Vec<u64> = (0..MINUTES).map(heap_kib).collect();
    assert!(child.wait().unwrap().success());
    let (said, seen) = (said.join().unwrap(), seen.join().unwrap());
    let threads: usize = said.values().map(Vec::len).sum();
    println!("{threads} threads on {} tids; heap by the minute, KiB: {by_minute:?}", said.len());
    assert!(said == seen && threads > 0);
    assert!(by_minute[by_minute.len() - 1] <= by_minute[1] + 4096);
}
