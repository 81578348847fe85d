//! Claims about memory and the operating system.

use anyhow::Result;
use serde_json::Value;

use super::run::{count, first, int, list, num, range, sum, text};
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
        let (said, seen): (Vec<_>, _) = (
            run.truth("fault").into_iter().filter(|fault| fault["kind"] == kind).collect(),
            run.events(&[("kind", kind)]),
        );
        let is_seen = |said: &&&Value| {
            seen.iter().any(|fault| {
                fault["pid"] == said["pid"]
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
    let measured = bump
        .events(&[("type", "syscall")])
        .into_iter()
        .skip_while(|call| call["name"] != "getrusage")
        .skip(1);
    claims
        .equal("faults, one a page", (true, pages.len()), (faults > 0, faults))
        .equal(
            "calls in 20 rounds of bumping",
            0,
            measured.take_while(|call| call["name"] != "getrusage").count(),
        )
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
    let reads = run.truth("reads");
    let faults = |read: &&Value| {
        count(run.events(&[("type", "fault")]), |fault| fault["tid"] == read["tid"]) as f64
    };
    let (fewest, most) = reads
        .iter()
        .map(faults)
        .fold((f64::MAX, 0.0), |(low, high), faults| (low.min(faults), f64::max(high, faults)));
    claims.between("faults differ between the ways by", 0.0, 0.01 * most + 30.0, most - fewest);
    claims.equal(
        "waits for a lock",
        0,
        count(list(&run.report["locks"]), |lock| lock["contention"] == true),
    );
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
        .equal(
            "waits for a lock",
            0,
            count(list(&shared.report["locks"]), |lock| lock["contention"] == true),
        )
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
        .equal("turns on another CPU", 0, count(&arrivals, |turn| turn["cpu"] != policy["cpu"]))
        .on_a_quiet_machine();
    let mut turns: Vec<_> = arrivals.iter().map(|turn| int(&turn["tid"])).collect();
    turns.dedup();
    let mut said = run.truth("turn");
    said.sort_by_key(|turn| int(&turn["start_ns"]));
    let said: Vec<_> = said.iter().map(|turn| int(&turn["tid"])).collect();
    claims.equal(
        "turns in the order that it saw",
        true,
        !said.is_empty() && turns.windows(said.len()).any(|seen| seen == said),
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
