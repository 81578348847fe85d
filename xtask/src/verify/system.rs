//! Claims about memory and the operating system.

use anyhow::Result;
use serde_json::Value;

use super::json::{count, first, int, list, num, range, sum, text};
use super::{Check, Claims};

pub const CHECKS: &[(&str, Check)] = &[
    ("paging", paging),
    ("bump_arena", bump_arena),
    ("locality", locality),
    ("false_sharing", false_sharing),
    ("round_robin", round_robin),
    ("syscall_overhead", syscall_overhead),
];

fn paging(claims: &mut Claims) -> Result<()> {
    let run = claims.trace("--faults")?;
    for kind in ["minor", "major", "protection", "invalid"] {
        let mut said = run.truth("fault");
        said.retain(|fault| text(&fault["kind"]) == kind);
        assert!(!said.is_empty(), "the target made no {kind} fault");
        let seen = run.events(&[("kind", kind)]);
        let is_seen = |said: &&&Value| {
            seen.iter().any(|fault| {
                int(&fault["pid"]) == int(&said["pid"])
                    && int(&fault["addr"]) == int(&said["addr"])
                    && fault["role"].is_null() == (kind == "invalid")
            })
        };
        claims.equal(&format!("{kind} faults, with role"), said.len(), count(&said, is_seen));
    }
    let (said, faults) = (run.truth("faults"), list(&run.report["faults"]));
    // Each process goes on to print its count and exit.
    claims.between(
        "minor faults in all",
        sum(said.clone(), "minor"),
        sum(said.clone(), "minor") + 60.0,
        sum(faults, "minor"),
    );
    claims.equal("major faults in all", sum(said, "major"), sum(faults, "major"));
    Ok(())
}

fn bump_arena(claims: &mut Claims) -> Result<()> {
    let (bump, global) =
        (claims.trace("--faults 20 20000 bump")?, claims.trace("20 20000 global")?);
    let mapping = range(bump.said("mapping"), "");
    let is_inside =
        |event: &&Value| event["type"] == "fault" && mapping.contains(&int(&event["addr"]));
    let mut pages: Vec<_> =
        bump.events.iter().filter(is_inside).map(|fault| int(&fault["addr"]) >> 12).collect();
    let faults = pages.len();
    pages.sort_unstable();
    pages.dedup();
    // The target reads its own count of faults just before the rounds and just after them.
    let calls = bump.events(&[("type", "syscall")]);
    let stretches: Vec<_> = calls.split(|call| text(&call["name"]) == "getrusage").collect();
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
    Ok(())
}

fn locality(claims: &mut Claims) -> Result<()> {
    let run = claims.trace("--faults")?;
    let faults = run.events(&[("type", "fault")]);
    let (mut fewest, mut most) = (f64::INFINITY, 0.0_f64);
    for read in run.truth("reads") {
        let its_faults = count(&faults, |fault| int(&fault["tid"]) == int(&read["tid"])) as f64;
        let claim = format!("faults of {}", text(&read["name"]));
        claims.between(
            &claim,
            num(&read["minor_faults"]),
            num(&read["minor_faults"]) + 30.0,
            its_faults,
        );
        fewest = fewest.min(its_faults);
        most = most.max(its_faults);
    }
    claims.between("faults differ between the ways by", 0.0, 0.01 * most + 30.0, most - fewest);
    claims.equal("waits for a lock", 0, run.contended_locks());
    claims.on_a_quiet_machine().finds(&run, "on-cpu");
    Ok(())
}

fn false_sharing(claims: &mut Claims) -> Result<()> {
    let (shared, padded) = (claims.trace("2 40000000 shared")?, claims.trace("2 40000000 padded")?);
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
    Ok(())
}

fn round_robin(claims: &mut Claims) -> Result<()> {
    let run = claims.trace("")?;
    let policy = run.said("policy");
    let is_spinner = |event: &&Value| text(&event["thread"]).starts_with("spinner");
    let arrivals: Vec<_> = run.events(&[("dir", "in")]).into_iter().filter(is_spinner).collect();
    claims
        .between("turns", 3.0, f64::INFINITY, arrivals.len() as f64)
        .equal(
            "turns on another CPU",
            0,
            count(&arrivals, |turn| int(&turn["cpu"]) != int(&policy["cpu"])),
        )
        .on_a_quiet_machine();
    let mut turns: Vec<_> = arrivals.iter().map(|turn| int(&turn["tid"])).collect();
    turns.dedup();
    let mut said = run.truth("turn");
    said.sort_by_key(|turn| int(&turn["start_ns"]));
    let said: Vec<_> = said.iter().map(|turn| int(&turn["tid"])).collect();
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
                num(&spinner["time_slice"]["max_ns"]) / 1e6,
            )
            .near(
                "wait p90, ms",
                2.0 * quantum / 1e6,
                30.0,
                num(&spinner["run_queue_wait"]["p90_ns"]) / 1e6,
            );
    }
    Ok(())
}

fn syscall_overhead(claims: &mut Claims) -> Result<()> {
    let run = claims.trace("100000")?;
    for (name, expected) in [("getpid", 100_000), ("getppid", 100_000), ("clock_gettime", 0)] {
        claims.equal(&format!("{name} calls"), expected, run.events(&[("name", name)]).len());
    }
    Ok(())
}
