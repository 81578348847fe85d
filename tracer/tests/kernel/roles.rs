//! Threads report their own stack, guard, alt-stack and heap addresses, and the tracer must agree.

use std::collections::HashMap;

use crate::support::{Json, Trace, Tracer, Value, target};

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
        assert_eq!(alt_stacks[&tid], truth.range("alt_stack_"), "{truth}");
        assert!(heaps.iter().any(|heap| heap.contains(&truth["heap"].int())), "{truth} {heaps:x?}");
        checked.push(spawn);
    }
    checked
}

#[test]
fn four_threads_have_four_stacks() {
    for tracer in Tracer::each("") {
        let trace = tracer.trace(target("four_threads"), &["20"]);
        assert_eq!(agrees_with_every_thread(&trace).len(), 4);
    }
}
