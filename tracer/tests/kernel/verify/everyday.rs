//! Claims about locks and runtimes.

use super::{Claims, count, first, sum};
use crate::support::{Json, Value};

pub fn green_threads(claims: &mut Claims) {
    let run = claims.trace("");
    let overflowing = claims.trace("--overflow");

    let fibers = run.truth("fiber");
    let is_found = |fiber: &&&Value| {
        run.has_region("fiber-stack", fiber.range("stack_"))
            && run.has_region("guard", fiber.range("guard_"))
    };
    let has_true_workers = |fiber: &&&Value| {
        let mut ends = run.truth("fiber_end").into_iter();
        let end = first(ends.find(|end| end["fiber"].int() == fiber["fiber"].int()));
        let mut stacks = run.rows("regions", &[("role", "fiber-stack")]).into_iter();
        let stack = first(stacks.find(|stack| stack.range("") == fiber.range("stack_")));
        let seen_on = stack["seen_on"].list();
        !seen_on.is_empty() && seen_on.iter().all(|tid| end["tids"].list().contains(tid))
    };
    claims.equal("fiber stacks with their guards", fibers.len(), count(&fibers, is_found)).equal(
        "with the workers seen on them",
        fibers.len(),
        count(&fibers, has_true_workers),
    );

    let preemption = run.said("preemption");
    let monitor = preemption["tid"].int();
    let handled = run.said("handled")["count"].int() as usize;
    let is_sent = |call: &&Value| call["tid"].int() == monitor && call["ret"] == 0;
    let sent = count(run.events(&[("name", "tgkill")]), is_sent);
    let signals = run.events(&[("type", "signal"), ("name", "SIGURG")]);
    let from_monitor = count(&signals, |signal| signal["by"].int() == monitor);
    claims
        .between("SIGURGs that it handled", 1.0, f64::INFINITY, handled as f64)
        .equal("SIGURGs sent", preemption["count"].int() as usize, sent)
        .equal(
            "delivered, and from the monitor",
            (handled, handled),
            (signals.len(), from_monitor),
        );

    let overflows = overflowing.spawned().iter().map(|thread| &thread["overflow"]);
    let overflow = first(overflows.filter(|overflow| overflow.is_object()));
    claims.equal("overflow", "fiber", overflow["kind"].text());

    claims.on_a_quiet_machine();
    let (process, scheduler) = (&run.report["processes"][0], &run.report["scheduler"]);
    let (said, seen) = (run.truth("pause"), process["pauses"].list());
    let histograms = ["run_queue_wait", "mutex_wait", "condvar_wait"];
    let said_tids: Vec<_> = said.iter().map(|pause| pause["tid"].int()).collect();
    let seen_tids: Vec<_> = seen.iter().map(|pause| pause["tid"].int()).collect();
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
            preemption["period_ns"].num() / 1e6,
            10.0,
            process["periodic_signals"][0]["period_ns"].num() / 1e6,
        );
}

pub fn locks(claims: &mut Claims) {
    let run = claims.trace("");
    for said in run.truth("lock") {
        let mut locks = run.report["locks"].list().iter();
        let lock = first(locks.find(|lock| lock["waiters"][0]["tid"] == said["tid"].int()));
        let expected = format!("{} at line {}, woken by locks", said["role"].text(), said["line"]);
        let line = lock["site"].text().rsplit(':').next().unwrap_or_default();
        let waker = lock["wakers"][0]["name"].text();
        let observed = format!("{} at line {line}, woken by {waker}", lock["role"].text());
        claims.equal(said["waiter"].text(), expected, observed);
    }
}

pub fn pool(claims: &mut Claims) {
    let run = claims.trace("");
    let said = first(run.truth("lock_wait").into_iter().filter(|lock| lock["name"] == "CACHE"));
    claims
        .equal("first lock", "pool::CACHE", run.report["locks"][0]["variable"].text())
        .equal(
            "workers, distinct under one name",
            8,
            run.rows("threads", &[("name", "request-pool-wo")]).len(),
        )
        .on_a_quiet_machine()
        .near(
            "its wait, ms",
            said["wait_ns"].num() / 1e6,
            2.0,
            run.report["locks"][0]["wait_ns"].num() / 1e6,
        )
        .finds(&run, "contention");
}

pub fn deadlock(claims: &mut Claims) {
    let run = claims.trace("2");
    let finding = &run.report["findings"][0];
    let is_named =
        |said: &&Value| said["role"] == "mutex" && finding["tids"].list().contains(&said["tid"]);
    let said_of = |words| count(finding["evidence"].list(), |line| line.text().contains(words));
    claims
        .equal("finding", Some("deadlock"), finding["message"].text().split(':').next())
        .equal(
            "threads named, and rightly",
            (2, 2),
            (finding["tids"].list().len(), count(run.truth("lock"), is_named)),
        )
        .equal(
            "waiting on them, idle",
            (1, 1),
            (said_of("stuck behind them"), said_of("merely idle")),
        );
}

pub fn tokio_echo(claims: &mut Claims) {
    let run = claims.trace("");
    let pool = |name| run.truth("pool_thread").into_iter().filter(move |said| said["pool"] == name);
    let polls = |said: &Value| {
        run.events(&[("name", "epoll_wait")])
            .iter()
            .any(|call| call["tid"].int() == said["tid"].int())
    };
    let parks = run.rows("locks", &[("role", "condvar")]);
    claims
        .between(
            "OS threads for 10,000 tasks",
            2.0,
            100.0 + run.report["scheduler"]["cpu_count"].num(),
            run.report["threads"].list().len() as f64,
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
            (!parks.is_empty(), count(&parks, |lock| lock["contention"].flag())),
        )
        .equal("findings", vec![], run.kinds_of_finding());
}

/// The kernel tests put it under load.
pub fn axum_service(claims: &mut Claims) {
    let run = claims.trace("0 1");
    let runtime = first(run.report["runtimes"].list());
    claims
        .equal("workers", 2, runtime["workers"].int())
        .equal("live tasks: the one that accepts", 1, runtime["live"].int())
        .equal("findings while idle", Vec::new(), run.kinds_of_finding());
}
