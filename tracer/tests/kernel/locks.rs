//! Futex roles, against programs that name each waiting thread after its primitive.

use crate::support::{Build, Json, Trace, Tracer, Value, c_program, target, target_built};

fn is_wait(call: &&Value) -> bool {
    call["args"][1].text().starts_with("FUTEX_WAIT")
}

/// Each lock of `locks` as it describes itself, with its waiter's longest wait.
fn waits(trace: &Trace) -> Vec<(Value, &Value)> {
    let longest = |truth: &Value| {
        let own = trace
            .calls("futex")
            .into_iter()
            .filter(is_wait)
            .filter(|call| call["tid"] == truth["tid"]);
        own.max_by_key(|call| call["dur"].int()).unwrap()
    };
    let waits: Vec<_> = trace
        .run
        .truth("lock")
        .into_iter()
        .filter(|truth| truth["role"] != "join")
        .map(|truth| (truth.clone(), longest(&truth)))
        .collect();
    assert_eq!(waits.len(), 12);
    waits
}

#[test]
fn every_lock_gets_its_true_role() {
    for build in [Build::Debug, Build::Release, Build::Plain] {
        for tracer in Tracer::each("") {
            let trace = tracer.trace(target_built("locks", build), &["20"]);
            for (truth, wait) in waits(&trace) {
                assert_eq!(wait["role"], truth["role"], "{build:?}: {truth} {wait}");
                assert!(
                    truth["start"].is_null() || truth.range("").contains(&wait["args"][0].int()),
                    "{truth} {wait}"
                );
                let place = format!(" at locks.rs:{}", truth["line"]);
                assert!(
                    build == Build::Plain || wait["note"].text().ends_with(&place),
                    "{build:?}: {truth} {wait}"
                );
            }
        }
    }
}

#[test]
fn no_lock_gets_a_false_role_with_less_to_go_on() {
    require!(ebpf);
    for build in [Build::FatLto, Build::FatLtoPlain, Build::Shipped] {
        let trace = Tracer::ebpf("").trace(target_built("locks", build), &["20"]);
        for (truth, wait) in waits(&trace) {
            // Without symbols, nothing tells a barrier from the condvar that it is made of.
            let is_barrier = build == Build::Shipped && truth["role"] == "barrier";
            let fallback = if is_barrier { "condvar" } else { "futex" };
            assert!(
                wait["role"] == truth["role"] || wait["role"] == fallback,
                "{build:?}: {truth} {wait}"
            );
            if truth["waiter"] == "mutex-heap" {
                let expected = if build == Build::FatLtoPlain { "mutex at " } else { "locks.rs:" };
                assert!(wait["note"].text().contains(expected), "{build:?}: {wait}");
            }
        }
    }
}

#[test]
fn a_label_carries_to_the_switch_and_to_the_waker() {
    require!(ebpf);
    let trace = Tracer::ebpf("").trace(target("locks"), &["20"]);
    for (truth, wait) in waits(&trace) {
        let during = |event: &&Value| {
            (wait["ts"].int()..wait["ts"].int() + wait["dur"].int()).contains(&event["ts"].int())
        };
        let events: Vec<_> =
            trace.events[1..trace.events.len() - 1].iter().filter(during).collect();
        let labelled = |matches: &dyn Fn(&Value) -> bool| {
            events.iter().any(|event| matches(event) && event["role"] == truth["role"])
        };
        assert!(
            labelled(&|event| event["reason"] == "blocked" && event["tid"] == truth["tid"]),
            "{truth}"
        );
        assert!(
            labelled(&|event| event["type"] == "wake" && event["by"] == truth["pid"]),
            "{truth}"
        );
        assert!(
            labelled(&|event| event["tid"] == truth["pid"] && event["args"][0] == wait["args"][0]),
            "{truth}"
        );
    }
}

#[test]
fn pthread_primitives_get_theirs() {
    for compiler in ["cc", "cc -static"] {
        for tracer in Tracer::each("") {
            let trace = tracer.trace(c_program("pthread_locks", compiler), &[]);
            for role in ["mutex", "rwlock", "barrier", "condvar"] {
                let wait = trace
                    .calls("futex")
                    .into_iter()
                    .filter(is_wait)
                    .find(|call| call["thread"] == role)
                    .unwrap();
                assert_eq!(wait["role"], role, "{compiler}: {wait}");
            }
            let held = format!(
                "mutex contended at pthread_locks.c:17, held by thread {}",
                trace.events[1]["pid"]
            );
            assert!(trace.calls("futex").iter().any(|call| call["note"] == held), "{compiler}");
        }
    }
}

#[test]
fn the_costliest_lock_comes_first_and_its_time_is_right() {
    require!(ebpf);
    let report = Tracer::ebpf("").report(target("pool"), &["6000"]);
    let first = &report.json["locks"][0];
    assert_eq!((first["variable"].text(), first["role"].text()), ("pool::CACHE", "mutex"));
    assert!(
        first["site"].text().contains("pool.rs:")
            && first["waiters"].list().len() > 1
            && first["wakers"][0]["tid"].is_u64()
    );
    // The program's figure also has its spinning, and any preemption on the way.
    let said = report.run.truth("lock_wait").iter().find(|truth| truth["name"] == "CACHE").unwrap()
        ["wait_ns"]
        .int();
    assert!((said / 2..=said).contains(&first["wait_ns"].int()), "{first} against {said}");
}

#[test]
fn full_stacks_are_unwound_without_frame_pointers() {
    for tracer in Tracer::each("-k -e trace=futex --thread mutex-heap") {
        let text = tracer.text(target("locks"), &["1"]);
        let at = |frame| text.find(frame).unwrap_or_else(|| panic!("no {frame} in\n{text}"));
        assert!(
            [
                at("(syscall"),
                at("lock_contended"),
                at("locks::wait_for_heap_mutex at src/bin/locks.rs:"),
                at("thread_start")
            ]
            .is_sorted()
        );
    }
}
