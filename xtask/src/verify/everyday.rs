//! Claims about locks and runtimes.

use anyhow::Result;
use serde_json::Value;

use super::run::{count, first, int, list, num, range, sum, text};
use super::{Check, Claims};

pub const CHECKS: &[(&str, Check)] = &[
    ("green_threads", green_threads),
    ("locks", locks),
    ("pool", pool),
    ("deadlock", deadlock),
    ("tokio_echo", tokio_echo),
];

fn green_threads(claims: &mut Claims) -> Result<()> {
    let (run, overflowing) = (claims.trace("")?, claims.trace("--overflow")?);
    let (fibers, slabs, pauses, preemption) =
        (run.truth("fiber"), run.truth("slab"), run.truth("pause"), run.said("preemption"));
    let is_found = |fiber: &&&Value| {
        run.has_region("fiber-stack", range(fiber, "stack_"))
            && run.has_region("guard", range(fiber, "guard_"))
    };
    let has_true_workers = |fiber: &&&Value| {
        let ran_on = first(
            run.truth("fiber_end")
                .into_iter()
                .filter(|end| end["fiber"] == fiber["fiber"])
                .collect(),
        );
        let stack = first(
            run.rows("regions", &[("role", "fiber-stack")])
                .into_iter()
                .filter(|stack| range(stack, "") == range(fiber, "stack_"))
                .collect(),
        );
        !list(&stack["seen_on"]).is_empty()
            && list(&stack["seen_on"]).iter().all(|tid| list(&ran_on["tids"]).contains(tid))
    };
    let (process, scheduler) = (&run.report["processes"][0], &run.report["scheduler"]);
    let signals = run.events(&[("name", "SIGURG")]);
    let ran_through =
        |pauses: Vec<&Value>| pauses.iter().map(|pause| int(&pause["tid"])).collect::<Vec<_>>();
    claims
        .equal("fiber stacks with their guards", fibers.len(), count(&fibers, is_found))
        .equal("with the workers seen on them", fibers.len(), count(&fibers, has_true_workers))
        .equal(
            "slabs",
            slabs.len(),
            count(&slabs, |slab| run.has_region("allocator", range(slab, ""))),
        )
        .equal(
            "SIGURGs from the monitor",
            signals.len(),
            count(&signals, |signal| signal["by"] == preemption["tid"]),
        )
        .equal(
            "overflow",
            "fiber",
            text(
                &first(
                    overflowing
                        .spawned()
                        .iter()
                        .map(|thread| &thread["overflow"])
                        .filter(|it| it.is_object())
                        .collect(),
                )["kind"],
            ),
        )
        .on_a_quiet_machine()
        .equal(
            "run-queue, mutex and condvar histograms",
            3,
            count(["run_queue_wait", "mutex_wait", "condvar_wait"], |key| {
                scheduler[key].is_object()
            }),
        )
        .near(
            "their period, ms",
            num(&preemption["period_ns"]) / 1e6,
            10.0,
            num(&process["periodic_signals"][0]["period_ns"]) / 1e6,
        )
        .equal("pauses", pauses.len(), list(&process["pauses"]).len())
        .equal(
            "who ran through each",
            true,
            ran_through(pauses.clone()) == ran_through(list(&process["pauses"]).iter().collect()),
        )
        .near(
            "their length, ms",
            (sum(pauses.clone(), "end_ns") - sum(pauses, "start_ns")) / 1e6,
            10.0,
            sum(list(&process["pauses"]), "duration_ns") / 1e6,
        );
    Ok(())
}

fn locks(claims: &mut Claims) -> Result<()> {
    let run = claims.trace("")?;
    for said in run.truth("lock") {
        let lock = first(
            list(&run.report["locks"])
                .iter()
                .filter(|lock| lock["waiters"][0]["tid"] == said["tid"])
                .collect(),
        );
        let expected = format!("{} at line {}, woken by locks", text(&said["role"]), said["line"]);
        let line = text(&lock["site"]).rsplit(':').next().unwrap_or_default();
        claims.equal(
            text(&said["waiter"]),
            expected,
            format!(
                "{} at line {line}, woken by {}",
                text(&lock["role"]),
                text(&lock["wakers"][0]["name"])
            ),
        );
    }
    Ok(())
}

fn pool(claims: &mut Claims) -> Result<()> {
    let run = claims.trace("")?;
    let said =
        first(run.truth("lock_wait").into_iter().filter(|lock| lock["name"] == "CACHE").collect());
    claims
        .equal("first lock", "pool::CACHE", text(&run.report["locks"][0]["variable"]))
        .equal(
            "workers, distinct under one name",
            8,
            run.rows("threads", &[("name", "request-pool-wo")]).len(),
        )
        .on_a_quiet_machine()
        .near(
            "its wait, ms",
            num(&said["wait_ns"]) / 1e6,
            2.0,
            num(&run.report["locks"][0]["wait_ns"]) / 1e6,
        )
        .finds(&run, "contention");
    Ok(())
}

fn deadlock(claims: &mut Claims) -> Result<()> {
    let run = claims.trace("2")?;
    let finding = &run.report["findings"][0];
    let is_named =
        |said: &&Value| said["role"] == "mutex" && list(&finding["tids"]).contains(&said["tid"]);
    let said_of = |words| count(list(&finding["evidence"]), |line| text(line).contains(words));
    claims
        .equal("finding", Some("suspected deadlock"), text(&finding["message"]).split(':').next())
        .equal(
            "threads named, and rightly",
            (2, 2),
            (list(&finding["tids"]).len(), count(run.truth("lock"), is_named)),
        )
        .equal(
            "waiting on them, idle",
            (1, 1),
            (said_of("stuck behind them"), said_of("merely idle")),
        );
    Ok(())
}

fn tokio_echo(claims: &mut Claims) -> Result<()> {
    let run = claims.trace("")?;
    let pool = |name| run.truth("pool_thread").into_iter().filter(move |said| said["pool"] == name);
    let polls = |said: &Value| {
        run.events(&[("name", "epoll_wait")]).iter().any(|call| call["tid"] == said["tid"])
    };
    let parks = run.rows("locks", &[("role", "condvar")]);
    claims
        .between(
            "OS threads for 10,000 tasks",
            2.0,
            100.0 + num(&run.report["scheduler"]["cpu_count"]),
            list(&run.report["threads"]).len() as f64,
        )
        .equal(
            "poll: some worker, blocking threads",
            (true, 0),
            (pool("worker").any(polls), count(pool("blocking"), |said| polls(said))),
        )
        .equal(
            "idle parking seen, as contention",
            (true, 0),
            (!parks.is_empty(), count(&parks, |lock| lock["contention"] == true)),
        )
        .equal("findings", vec![], run.kinds_of_finding());
    Ok(())
}
