//! C and Rust programs, which say where their stacks and allocations are.

use std::path::{Path, PathBuf};

use super::*;
use crate::roles::agrees_with_every_thread;
use crate::support::{built, c_program, fixture, target};

/// The roles of a small and of a large allocation, and of a wait for a mutex.
struct Expected {
    launched: [&'static str; 2],
    attached: [&'static str; 2],
    mutex: &'static str,
}

const GLIBC: Expected =
    Expected { launched: ["arena", "malloc-block"], attached: ["arena", "anon"], mutex: "mutex" };

fn workers(program: &[OsString], expected: &Expected) {
    each_report(program, |report, way| {
        let workers = report.run.truth("worker");
        assert_eq!(workers.len(), 3);
        for truth in &workers {
            let thread = thread(report, &truth["tid"]);
            let (stack, said) = (thread["stack"].range(""), truth.range("stack_"));
            // musl leaves the thread's descriptor out, and begins a little into the first page.
            let is_near = |a: u64, b| a.abs_diff(b) < 4096;
            assert!(is_near(stack.start, said.start) && is_near(stack.end, said.end), "{thread}");
            assert_eq!(thread["guard"].range("").end, stack.start);
            let roles = if way == Way::Launched { expected.launched } else { expected.attached };
            for (size, roles) in ["small", "large"].into_iter().zip(roles) {
                let role = role_at(report, &truth[size]);
                assert!(roles.split('|').any(|allowed| allowed == role), "{size}: {role}");
            }
            assert_eq!(thread["wait"]["role"], expected.mutex, "{thread}");
        }
        let joiner = &report.run.truth("joiner")[0];
        let is_its_join =
            |lock: &Value| lock["role"] == "join" && lock["waiters"][0]["tid"] == joiner["tid"];
        assert!(report.json["locks"].list().iter().any(is_its_join), "{}", report.json["locks"]);
        // Killing a launched program can end the join first.
        let wait = &thread(report, &joiner["tid"])["wait"];
        assert!(wait["waits_for"] == joiner["target"] || (way == Way::Launched && wait.is_null()));
        // Its main thread does hold the mutex while it waits for its input to end.
        for finding in report.json["findings"].list() {
            assert!(
                finding["kind"] == "long-hold" && finding["tids"][0] == finding["pid"],
                "{finding}"
            );
        }
    });
}

#[test]
fn static_glibc() {
    workers(&words([&c_program("workers", "cc -static")]), &GLIBC);
}

/// `.ci/fetch-glibc` puts one there.
fn newer_glibc() -> PathBuf {
    built().join("glibc/usr/lib/x86_64-linux-gnu")
}

#[test]
fn glibc_with_guards_made_by_madvise() {
    let (libraries, loader) = (newer_glibc(), newer_glibc().join("ld-linux-x86-64.so.2"));
    require!(loader.exists(), "a newer glibc has not been fetched");
    let program = c_program("workers", "cc");
    workers(&words([&loader, &"--library-path", &libraries, &program]), &GLIBC);
    for tracer in Tracer::each("") {
        let threads = target("four_threads");
        let args = ["--library-path", libraries.to_str().unwrap(), threads.to_str().unwrap(), "20"];
        let trace = tracer.trace(&loader, &args);
        assert_eq!(agrees_with_every_thread(&trace).len(), 4);
        assert!(trace.calls("madvise").iter().any(|call| call["args"][2] == "MADV_GUARD_INSTALL"));
    }
}

#[test]
fn musl() {
    require!(tool "musl-gcc");
    // Debian builds it without unwind tables, so there are no callers to go by.
    let unknown = ["anon|heap|code"; 2];
    for compiler in ["musl-gcc", "musl-gcc -static"] {
        let expected = Expected { launched: unknown, attached: unknown, mutex: "futex" };
        workers(&words([&c_program("workers", compiler)]), &expected);
    }
}

#[test]
fn no_wait_of_musls_gets_a_false_role() {
    require!(tool "musl-gcc");
    for compiler in ["musl-gcc", "musl-gcc -static"] {
        for tracer in Tracer::each("") {
            let trace = tracer.trace(c_program("pthread_locks", compiler), &[]);
            let children: Vec<_> = trace.of_type("spawn").iter().map(|s| &s["child"]).collect();
            let mut joins = 0;
            for call in trace.calls("futex") {
                let is_on_the_shared_exit_word = call["args"][1] == "FUTEX_WAIT";
                if call["role"] == "join" && !is_on_the_shared_exit_word {
                    assert!(children.contains(&&call["owner"]), "{call}");
                    joins += 1;
                } else if call["args"][1].text().starts_with("FUTEX_WAIT") {
                    assert!(call["role"] == "futex" || call["role"] == call["thread"], "{call}");
                }
            }
            assert!(joins > 0);
        }
    }
}

#[test]
fn jemalloc_and_mimalloc() {
    for library in ["libjemalloc.so.2", "libmimalloc.so.2"] {
        let path = Path::new("/usr/lib/x86_64-linux-gnu").join(library);
        require!(path.exists(), &format!("{library} is not installed"));
        let preload = format!("LD_PRELOAD={}", path.display());
        // A kernel that keeps names for areas shows an allocator's on attaching too.
        let attached = ["anon|allocator"; 2];
        let expected = Expected { launched: ["allocator"; 2], attached, mutex: "mutex" };
        workers(&words([&"env", &preload, &c_program("workers", "cc")]), &expected);
    }
}

#[test]
fn both_kinds_of_arena_lock() {
    for compiler in ["cc", "cc -static"] {
        for tracer in Tracer::each("") {
            let trace = tracer.trace(c_program("arena_lock", compiler), &[]);
            let freer = &trace.run.truth("freer")[0]["tid"];
            let is_wait =
                |call: &&Value| call["tid"] == *freer && call["args"][1] == "FUTEX_WAIT_PRIVATE";
            let waits: Vec<_> = trace.calls("futex").into_iter().filter(is_wait).collect();
            assert!(waits.len() == 2 && waits[0]["args"][0] != waits[1]["args"][0], "{waits:#?}");
            for wait in waits {
                assert!(
                    wait["role"] == "arena-lock"
                        && wait["note"].text().ends_with("at arena_lock.c:17"),
                    "{wait}"
                );
            }
        }
    }
}

#[test]
fn idle_pools_of_tokio_and_rayon() {
    each_report(&words([&fixture("pools")]), |report, _| {
        let truths = report.run.truth("thread");
        assert_eq!(truths.len(), 5);
        let mut condvars = 0;
        for truth in &truths {
            let thread = thread(report, &truth["tid"]);
            assert_eq!(thread["name"], truth["name"]);
            assert_eq!(thread["stack"].range(""), truth.range("stack_"));
            assert_eq!(thread["guard"].range(""), truth.range("guard_"));
            assert_eq!(role_at(report, &truth["heap"]), "arena");
            condvars += usize::from(thread["wait"]["role"] == "condvar");
        }
        assert_eq!(condvars, 4, "all but the worker in epoll_wait");
        assert_eq!(report.kinds_of_finding(), [""; 0]);
    });
}

#[test]
fn mimalloc_as_rusts_global_allocator() {
    for tracer in Tracer::each("") {
        let report = tracer.report(fixture("on_mimalloc"), &[]);
        let truths = report.run.truth("thread");
        assert_eq!(truths.len(), 2);
        for truth in &truths {
            assert_eq!(thread(&report, &truth["tid"])["stack"].range(""), truth.range("stack_"));
            assert_eq!(role_at(&report, &truth["heap"]), "allocator");
        }
        // The standard library still calls libc's malloc as each thread starts.
        assert_eq!(report.json["memory"][0]["arenas"], 1);
    }
}
