//! Claims about memory and the operating system.

use super::{Claims, count, first, sum};
use crate::support::{Json, Value};

pub fn paging(claims: &mut Claims) {
    let run = claims.trace("--faults");
    for kind in ["minor", "major", "protection", "invalid"] {
        let mut said = run.truth("fault");
        said.retain(|fault| fault["kind"].text() == kind);
        assert!(!said.is_empty(), "the target made no {kind} fault");
        let seen = run.events(&[("kind", kind)]);
        let is_seen = |said: &&&Value| {
            seen.iter().any(|fault| {
                fault["pid"].int() == said["pid"].int()
                    && fault["addr"].int() == said["addr"].int()
                    && fault["role"].is_null() == (kind == "invalid")
            })
        };
        claims.equal(&format!("{kind} faults, with role"), said.len(), count(&said, is_seen));
    }
    let (said, faults) = (run.truth("faults"), run.report["faults"].list());
    // Each process goes on to print its count and exit.
    claims.between(
        "minor faults in all",
        sum(said.clone(), "minor"),
        sum(said.clone(), "minor") + 60.0,
        sum(faults, "minor"),
    );
    claims.equal("major faults in all", sum(said, "major"), sum(faults, "major"));
}

pub fn bump_arena(claims: &mut Claims) {
    let (bump, global) = (claims.trace("--faults 20 20000 bump"), claims.trace("20 20000 global"));
    let mapping = bump.said("mapping").range("");
    let is_inside =
        |event: &&Value| event["type"] == "fault" && mapping.contains(&event["addr"].int());
    let mut pages: Vec<_> =
        bump.events.iter().filter(is_inside).map(|fault| fault["addr"].int() >> 12).collect();
    let faults = pages.len();
    pages.sort_unstable();
    pages.dedup();
    // The target reads its own count of faults just before the rounds and just after them.
    let calls = bump.events(&[("type", "syscall")]);
    let stretches: Vec<_> = calls.split(|call| call["name"].text() == "getrusage").collect();
    assert!(stretches.len() > 2, "{} calls of getrusage were seen", stretches.len() - 1);
    claims
        .equal("faults, one a page", (true, pages.len()), (faults > 0, faults))
        .equal("calls in 20 rounds of bumping", 0, stretches[1].len())
        .between(
            "brk calls by malloc",
            20.0,
            f64::INFINITY,
            global.events(&[("name", "brk"), ("role", "heap")]).len() as f64,
        )
        .between(
            "arena calls by malloc",
            20.0,
            f64::INFINITY,
            global.events(&[("type", "syscall"), ("role", "arena")]).len() as f64,
        );
}

pub fn locality(claims: &mut Claims) {
    let run = claims.trace("--faults");
    let faults = run.events(&[("type", "fault")]);
    let (mut fewest, mut most) = (f64::INFINITY, 0.0_f64);
    for read in run.truth("reads") {
        let its_faults = count(&faults, |fault| fault["tid"].int() == read["tid"].int()) as f64;
        let claim = format!("faults of {}", read["name"].text());
        claims.between(
            &claim,
            read["minor_faults"].num(),
            read["minor_faults"].num() + 30.0,
            its_faults,
        );
        fewest = fewest.min(its_faults);
        most = most.max(its_faults);
    }
    claims.between("faults differ between the ways by", 0.0, 0.01 * most + 30.0, most - fewest);
    claims.equal("waits for a lock", 0, run.contended_locks());
    claims.on_a_quiet_machine().finds(&run, "on-cpu");
}

pub fn false_sharing(claims: &mut Claims) {
    let (shared, padded) = (claims.trace("2 40000000 shared"), claims.trace("2 40000000 padded"));
    claims
        .equal(
            "calls a thread, as when padded",
            true,
            (sum(shared.spawned(), "calls") - sum(padded.spawned(), "calls")).abs() <= 8.0,
        )
        .between("calls seen", 1.0, f64::INFINITY, sum(shared.spawned(), "calls"))
        .equal("waits for a lock", 0, shared.contended_locks())
        .on_a_quiet_machine()
        .between(
            "running time, shared over padded",
            1.0,
            f64::INFINITY,
            sum(shared.spawned(), "running_ns") / sum(padded.spawned(), "running_ns"),
        )
        .finds(&shared, "on-cpu");
}

pub fn round_robin(claims: &mut Claims) {
    let run = claims.trace("");
    let policy = run.said("policy");
    let is_spinner = |event: &&Value| event["thread"].text().starts_with("spinner");
    let arrivals: Vec<_> = run.events(&[("dir", "in")]).into_iter().filter(is_spinner).collect();
    claims
        .between("turns", 3.0, f64::INFINITY, arrivals.len() as f64)
        .equal(
            "turns on another CPU",
            0,
            count(&arrivals, |turn| turn["cpu"].int() != policy["cpu"].int()),
        )
        .on_a_quiet_machine();
    let mut turns: Vec<_> = arrivals.iter().map(|turn| turn["tid"].int()).collect();
    turns.dedup();
    let mut said = run.truth("turn");
    said.sort_by_key(|turn| turn["start_ns"].int());
    let said: Vec<_> = said.iter().map(|turn| turn["tid"].int()).collect();
    claims.equal(
        "turns in the order that it saw",
        true,
        turns.windows(said.len()).any(|seen| seen == said),
    );
    if let Some(quantum) = policy["quantum_ns"].as_f64() {
        let spinner = first(run.rows("threads", &[("name", "spinner-1")]));
        claims
            .near(
                "longest slice, ms",
                quantum / 1e6,
                10.0,
                spinner["time_slice"]["max_ns"].num() / 1e6,
            )
            .near(
                "wait p90, ms",
                2.0 * quantum / 1e6,
                30.0,
                spinner["run_queue_wait"]["p90_ns"].num() / 1e6,
            );
    }
}

pub fn syscall_overhead(claims: &mut Claims) {
    let run = claims.trace("100000");
    for (name, expected) in [("getpid", 100_000), ("getppid", 100_000), ("clock_gettime", 0)] {
        claims.equal(&format!("{name} calls"), expected, run.events(&[("name", name)]).len());
    }
}
