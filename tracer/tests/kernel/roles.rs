//! Threads report their own stack, guard, alt-stack and heap addresses, and the tracer must agree.

use std::collections::{HashMap, HashSet};
use std::os::unix::process::ExitStatusExt;

use crate::support::{Json, Report, Trace, Tracer, Value, c_program, target};

/// Checks every thread that spoke of itself, and returns their spawn events.
pub fn agrees_with_every_thread(trace: &Trace) -> Vec<&Value> {
    let spawns: HashMap<_, _> =
        trace.of_type("spawn").into_iter().map(|spawn| (spawn["child"].int(), spawn)).collect();
    let alt_stacks: HashMap<_, _> = (trace.calls("sigaltstack").into_iter())
        .filter(|call| call["role"] == "alt-stack")
        .map(|call| (call["owner"].int(), call["region"].range("")))
        .collect();
    let heaps: Vec<_> = (trace.of_type("syscall").into_iter())
        .filter(|call| call["role"] == "arena" || call["role"] == "heap")
        .map(|call| call["region"].range(""))
        .collect();
    let mut checked = Vec::new();
    for truth in trace.run.truth("thread").iter().filter(|truth| truth["tid"] != truth["pid"]) {
        let (tid, spawn) = (truth["tid"].int(), spawns[&truth["tid"].int()]);
        assert_eq!(spawn["stack"].range(""), truth.range("stack_"), "{spawn} {truth}");
        assert_eq!(spawn["guard"].range(""), truth.range("guard_"), "{spawn} {truth}");
        assert_eq!(spawn["child_name"], truth["name"]);
        let (alt_stack, page) = (truth.range("alt_stack_"), page_size());
        assert_eq!(
            alt_stacks[&tid],
            alt_stack.start..alt_stack.end.next_multiple_of(page),
            "{truth}"
        );
        assert!(heaps.iter().any(|heap| heap.contains(&truth["heap"].int())), "{truth} {heaps:x?}");
        checked.push(spawn);
    }
    checked
}

fn page_size() -> u64 {
    // SAFETY: the call takes no pointers.
    unsafe { libc::getauxval(libc::AT_PAGESZ) }
}

#[test]
fn four_threads_have_four_stacks() {
    for tracer in Tracer::each("") {
        let trace = tracer.trace(target("four_threads"), &["20"]);
        assert_eq!(agrees_with_every_thread(&trace).len(), 4);
    }
}

/// Checks every address that a C fixture spoke of, against the regions of its report.
pub fn agrees_with_every_address(report: &Report) -> usize {
    let addresses = report.run.truth("address");
    for truth in &addresses {
        let has_it = |region: &&Value| {
            region["pid"] == truth["pid"] && region.range("").contains(&truth["addr"].int())
        };
        let roles: Vec<_> = report.json["regions"]
            .list()
            .iter()
            .filter(has_it)
            .map(|region| &region["role"])
            .collect();
        assert_eq!(roles.first(), Some(&&truth["role"]), "{truth}");
    }
    for truth in report.run.truth("stack") {
        let thread = report.json["threads"]
            .list()
            .iter()
            .find(|thread| thread["tid"] == truth["tid"])
            .unwrap();
        assert_eq!(thread["stack"].range(""), truth.range(""), "{truth}");
    }
    addresses.len()
}

#[test]
fn the_life_of_a_thread_is_explained() {
    for tracer in Tracer::each("") {
        let text = tracer.text(target("hello_thread"), &[]);
        for (call, note) in [
            ("mmap(NULL, 2101248,", "# stack of worker-0, 2 MiB + guard page"),
            ("", "guard page"),
            ("clone3(", "# spawns thread worker-0: shares memory, descriptors"),
            ("mmap(NULL, 134217728,", "# malloc arena 1, address space only"),
            ("munmap(", "# trims malloc arena 1 to an aligned 64 MiB"),
            ("mprotect(", "# makes the 4 KiB guard page of the alt-stack of worker-0"),
            ("munmap(", "# frees alt-stack of worker-0"),
            ("madvise(", "# returns the pages of stack of worker-0"),
        ] {
            assert!(
                text.lines().any(|line| line.contains(call) && line.contains(note)),
                "no {call} {note} in\n{text}"
            );
        }
    }
}

#[test]
fn a_join_is_woken_by_the_exit() {
    require!(ebpf);
    let trace = Tracer::ebpf("").trace(c_program("pthread_locks", "cc"), &[]);
    let child = &trace.of_type("spawn").pop().unwrap()["child"];
    let is_its_join = |event: &&Value| event["role"] == "join" && &event["owner"] == child;
    let mut events: Vec<_> = trace.events.iter().filter(is_its_join).collect();
    // A long call is written when it ends.
    events.sort_by_key(|event| event["ts"].int());
    let kinds: Vec<_> = events
        .iter()
        .filter(|event| event["reason"] != "preempted")
        .map(|event| (event["type"].text(), &event["by"]))
        .collect();
    assert_eq!(kinds, [("syscall", &Value::Null), ("switch", &Value::Null), ("wake", child)]);
}

#[test]
fn the_stack_follows_rust_min_stack() {
    for (asked, mapped) in [("1048576", "1052672"), ("8388608", "8392704")] {
        for tracer in Tracer::each("--role stack -e trace=mmap") {
            let trace = tracer.env("RUST_MIN_STACK", asked).trace(target("hello_thread"), &[]);
            assert_eq!(
                trace.calls("mmap").iter().map(|call| &call["args"][1]).collect::<Vec<_>>(),
                [mapped]
            );
        }
    }
}

#[test]
fn a_reused_stack_has_its_new_owner() {
    for tracer in Tracer::each("") {
        let trace = tracer.trace(target("reuse"), &["50", "spawn"]);
        let mut seen = HashSet::new();
        for spawn in agrees_with_every_thread(&trace) {
            assert_eq!(spawn["reused"], !seen.insert(spawn["stack"].range("")), "{spawn}");
        }
        assert_eq!((trace.of_type("spawn").len(), seen.len()), (50, 1));
    }
}

#[test]
fn stacks_of_every_size_are_found() {
    for tracer in Tracer::each("") {
        assert_eq!(
            agrees_with_every_thread(&tracer.trace(target("stacksize"), &["20"])).len(),
            100
        );
    }
}

#[test]
fn four_thousand_threads_lose_nothing() {
    require!(ebpf);
    let trace = Tracer::ebpf("").trace(target("cost"), &["4000"]);
    assert_eq!(agrees_with_every_thread(&trace).len(), 4000);
    let stacks = trace.calls("mmap").into_iter().filter(|call| call["role"] == "stack");
    assert_eq!(stacks.map(|call| call["owner"].int()).collect::<HashSet<_>>().len(), 4000);
}

#[test]
fn a_segfault_says_whose_guard_it_hit() {
    for tracer in Tracer::each("") {
        let trace = tracer.trace(target("overflow"), &[]);
        let (truth, signals) = (&trace.run.truth("thread")[0], trace.of_type("signal"));
        assert_eq!(
            signals.iter().map(|signal| &signal["name"]).collect::<Vec<_>>(),
            ["SIGSEGV", "SIGABRT"]
        );
        assert!(truth.range("guard_").contains(&signals[0]["addr"].int()));
        assert_eq!((signals[0]["role"].text(), &signals[0]["owner"]), ("guard", &truth["tid"]));
        assert!(signals[0]["note"].text().starts_with("hit the guard page of deep"));
        assert_eq!(trace.run.status.signal(), Some(libc::SIGABRT));
    }
}

#[test]
fn every_kind_of_memory_has_its_role() {
    for tracer in Tracer::each("") {
        let report = tracer.report(c_program("memory_roles", "cc"), &[]);
        assert!(
            report.run.status.success() && agrees_with_every_address(&report) >= 25,
            "{}",
            report.run.stderr
        );
        let memory = report.json["memory"]
            .list()
            .iter()
            .find(|memory| memory["pid"] == report.json["threads"][0]["pid"])
            .unwrap();
        assert_eq!((memory["arenas"].int(), memory["arena_heaps"].int()), (1, 2));
        assert!(report.json["regions"].list().iter().any(|region| region["role"] == "spawn-stack"));
    }
}

#[test]
fn clone_does_as_well_as_clone3() {
    for tracer in Tracer::each("") {
        let report = tracer.report(c_program("memory_roles", "cc"), &["no-clone3"]);
        assert_eq!(agrees_with_every_address(&report), 4);
        assert!(
            report.json["syscalls"]
                .list()
                .iter()
                .any(|row| row["name"] == "clone" && row["calls"] == 2)
        );
    }
}

#[test]
fn a_guard_made_by_madvise_is_hit() {
    for tracer in Tracer::each("") {
        let trace = tracer.trace(c_program("memory_roles", "cc"), &["fenced-guard"]);
        let advice = trace.calls("madvise")[0];
        // Before Linux 6.13 there are no such guards, and then none may be claimed.
        let hits: Vec<_> = trace
            .of_type("signal")
            .iter()
            .map(|signal| (signal["code"].text(), signal["role"].text()))
            .collect();
        let expected = if advice["ret"] == 0 {
            (&[("SEGV_MAPERR", "guard")][..], Some("guard"))
        } else {
            (&[][..], None)
        };
        assert_eq!((&hits[..], advice["role"].as_str()), expected);
    }
}

#[test]
fn a_filter_changes_no_role() {
    require!(ebpf);
    let trace = Tracer::ebpf("-e trace=munmap --thread worker-? --role alt-stack")
        .trace(target("four_threads"), &["1"]);
    let shown: HashSet<_> = trace.events[1..trace.events.len() - 1]
        .iter()
        .map(|event| event["note"].text().to_owned())
        .collect();
    assert_eq!(shown, (0..4).map(|index| format!("frees alt-stack of worker-{index}")).collect());
}
