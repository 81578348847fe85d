//! A Rust binary that we did not write, stripped as its distribution ships it.

use std::collections::{BTreeMap, HashSet};

use crate::support::{Folder, Json, Run, Tracer};

fn tree() -> Folder {
    let folder = Folder::new();
    for index in 0..200 {
        let dir = folder.path().join(format!("tree/{}", index % 10));
        std::fs::create_dir_all(&dir).unwrap();
        std::fs::write(
            dir.join(format!("{index}.txt")),
            format!("hay {index}\nneedle\n").repeat(index),
        )
        .unwrap();
    }
    folder
}

#[test]
fn counts_of_calls_equal_straces() {
    require!(tool "rg");
    require!(tool "strace");
    let folder = tree();
    let counts = |tracer: &str| -> BTreeMap<String, Vec<String>> {
        // Without address randomisation, so that reading /proc/self/maps takes as many calls each time.
        let run = Run::of(
            &mut folder.command(&format!("setarch -R {tracer} -f -c -o counts rg -j1 needle tree")),
        );
        assert!(run.status.success(), "{}", run.stderr);
        let table = folder.read("counts");
        let rows = table
            .lines()
            .filter(|line| !line.starts_with(['%', '-']))
            .map(|line| line.split_whitespace().skip(3).map(String::from).collect::<Vec<_>>());
        rows.map(|mut row| (row.pop().unwrap(), row)).collect()
    };
    let expected = counts("strace");
    assert!(expected["openat"][0].parse::<u32>().unwrap() > 200);
    assert_eq!(counts("tracer --backend ptrace"), expected);
    require!(ebpf);
    assert_eq!(counts("tracer --backend ebpf"), expected);
}

#[test]
fn every_stack_guard_and_arena_is_labelled() {
    require!(tool "rg");
    let folder = tree();
    for tracer in Tracer::each("") {
        let trace = tracer.trace("rg", &["-j4", "needle", folder.path().to_str().unwrap()]);
        let spawns = trace.of_type("spawn");
        assert!(
            spawns.len() >= 4
                && spawns.iter().all(|spawn| spawn["guard"]["end"] == spawn["stack"]["start"]
                    && spawn["stack"].is_object())
        );
        let mut roles = HashSet::new();
        for call in trace.calls("mmap").into_iter().chain(trace.calls("mprotect")) {
            let has = |flag| call["args"].list().iter().any(|arg| arg.text().contains(flag));
            let expected = match call["name"].text() {
                "mmap" if has("MAP_STACK") => &["stack", "alt-stack"][..],
                "mmap" if has("PROT_NONE") => &["arena"],
                "mprotect" if has("PROT_NONE") => &["guard"],
                "mprotect" => &["stack", "arena", "code"],
                _ => continue,
            };
            assert!(expected.contains(&call["role"].text()), "{call}");
            roles.insert(call["role"].text());
        }
        assert!(["stack", "guard", "arena"].iter().all(|role| roles.contains(role)), "{roles:?}");
    }
}

#[test]
fn nothing_is_found_wrong_with_it() {
    require!(tool "rg");
    require!(ebpf);
    let report = Tracer::ebpf("").report("rg", &["needle", tree().path().to_str().unwrap()]);
    assert_eq!(report.kinds_of_finding(), [""; 0]);
}
