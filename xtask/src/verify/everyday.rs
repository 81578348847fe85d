//! Claims about locks and runtimes.

use anyhow::Result;
use serde_json::Value;

use super::json::{count, first, flag, int, list, num, range, sum, text};
use super::{Check, Claims};

pub const CHECKS: &[(&str, Check)] = &[
    ("green_threads", green_threads),
    ("locks", locks),
    ("pool", pool),
    ("deadlock", deadlock),
    ("tokio_echo", tokio_echo),
    ("axum_service", axum_service),
];

fn green_threads(claims: &mut Claims) -> Result<()> {
    let run = claims.trace("")?;
    let overflowing = claims.trace("--overflow")?;

    let fibers = run.truth("fiber");
    let is_found = |fiber: &&&Value| {
        run.has_region("fiber-stack", range(fiber, "stack_"))
            && run.has_region("guard", range(fiber, "guard_"))
    };
    let has_true_workers = |fiber: &&&Value| {
        let mut ends = run.truth("fiber_end").into_iter();
        let end = first(ends.find(|end| int(&end["fiber"]) == int(&fiber["fiber"])));
        let mut stacks = run.rows("regions", &[("role", "fiber-stack")]).into_iter();
        let stack = first(stacks.find(|stack| range(stack, "") == range(fiber, "stack_")));
        let seen_on = list(&stack["seen_on"]);
        !seen_on.is_empty() && seen_on.iter().all(|tid| list(&end["tids"]).contains(tid))
    };
    claims.equal("fiber stacks with their guards", fibers.len(), count(&fibers, is_found)).equal(
        "with the workers seen on them",
        fibers.len(),
        count(&fibers, has_true_workers),
    );

    let preemption = run.said("preemption");
    let monitor = int(&preemption["tid"]);
    let handled = int(&run.said("handled")["count"]) as usize;
    let is_sent = |call: &&Value| int(&call["tid"]) == monitor && call["ret"] == 0;
    let sent = count(run.events(&[("name", "tgkill")]), is_sent);
    let signals = run.events(&[("type", "signal"), ("name", "SIGURG")]);
    let from_monitor = count(&signals, |signal| int(&signal["by"]) == monitor);
    claims
        .between("SIGURGs that it handled", 1.0, f64::INFINITY, handled as f64)
        .equal("SIGURGs sent", int(&preemption["count"]) as usize, sent)
        .equal(
            "delivered, and from the monitor",
            (handled, handled),
            (signals.len(), from_monitor),
        );

    let overflows = overflowing.spawned().iter().map(|thread| &thread["overflow"]);
    let overflow = first(overflows.filter(|overflow| overflow.is_object()));
    claims.equal("overflow", "fiber", text(&overflow["kind"]));

    claims.on_a_quiet_machine();
    let (process, scheduler) = (&run.report["processes"][0], &run.report["scheduler"]);
    let (said, seen) = (run.truth("pause"), list(&process["pauses"]));
    let histograms = ["run_queue_wait", "mutex_wait", "condvar_wait"];
    let said_tids: Vec<_> = said.iter().map(|pause| int(&pause["tid"])).collect();
    let seen_tids: Vec<_> = seen.iter().map(|pause| int(&pause["tid"])).collect();
    claims
        .equal(
            "run-queue, mutex and condvar histograms",
            3,
            count(histograms, |key| scheduler[key].is_object()),
        )
        .equal("pauses", said.len(), seen.len())
        .equal("who ran through each", true, said_tids == seen_tids)
        .near(
            "their length, ms",
            (sum(said.clone(), "end_ns") - sum(said, "start_ns")) / 1e6,
            10.0,
            sum(seen, "duration_ns") / 1e6,
        )
        .near(
            "period of the SIGURGs, ms",
            num(&preemption["period_ns"]) / 1e6,
            10.0,
            num(&process["periodic_signals"][0]["period_ns"]) / 1e6,
        );
    Ok(())
}

fn locks(claims: &mut Claims) -> Result<()> {
    let run = claims.trace("")?;
    for said in run.truth("lock") {
        let mut locks = list(&run.report["locks"]).iter();
        let lock = first(locks.find(|lock| lock["waiters"][0]["tid"] == int(&said["tid"])));
        let expected = format!("{} at line {}, woken by locks", text(&said["role"]), said["line"]);
        let line = text(&lock["site"]).rsplit(':').next().unwrap_or_default();
        let waker = text(&lock["wakers"][0]["name"]);
        let observed = format!("{} at line {line}, woken by {waker}", text(&lock["role"]));
        claims.equal(text(&said["waiter"]), expected, observed);
    }
    Ok(())
}

fn pool(claims: &mut Claims) -> Result<()> {
    let run = claims.trace("")?;
    let said = first(run.truth("lock_wait").into_iter().filter(|lock| lock["name"] == "CACHE"));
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
        .equal("finding", Some("deadlock"), text(&finding["message"]).split(':').next())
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
        run.events(&[("name", "epoll_wait")])
            .iter()
            .any(|call| int(&call["tid"]) == int(&said["tid"]))
    };
    let parks = run.rows("locks", &[("role", "condvar")]);
    claims
        .between(
            "OS threads for 10,000 tasks",
            2.0,
            100.0 + num(&run.report["scheduler"]["cpu_count"]),
            list(&run.report["threads"]).len() as f64,
        )
        .between("blocking threads", 1.0, f64::INFINITY, pool("blocking").count() as f64)
        .equal(
            "poll: some worker, blocking threads",
            (true, 0),
            (pool("worker").any(polls), count(pool("blocking"), |said| polls(said))),
        )
        .equal(
            "idle parking seen, as contention",
            (true, 0),
            (!parks.is_empty(), count(&parks, |lock| flag(&lock["contention"]))),
        )
        .equal("findings", vec![], run.kinds_of_finding());
    Ok(())
}

/// The kernel tests put it under load.
fn axum_service(claims: &mut Claims) -> Result<()> {
    let run = claims.trace("0 1")?;
    let runtime = first(list(&run.report["runtimes"]));
    claims
        .equal("workers", 2, int(&runtime["workers"]))
        .equal("live tasks: the one that accepts", 1, int(&runtime["live"]))
        .equal("findings while idle", Vec::new(), run.kinds_of_finding());
    Ok(())
}
