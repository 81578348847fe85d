//! Claims about the life and cost of threads.

use std::os::unix::process::ExitStatusExt;

use super::{Claims, Observed, count, first, sum};
use crate::support::{Json, Value};

const ANY: f64 = f64::INFINITY;

fn stack_mmap(run: &Observed) -> &str {
    first(run.events(&[("name", "mmap"), ("role", "stack")]))["args"][1].text()
}

pub fn hello_thread(claims: &mut Claims) {
    let run = claims.trace("");
    let (spawn, arena) = (
        first(run.events(&[("type", "spawn")])),
        first(run.events(&[("name", "mmap"), ("role", "arena")])),
    );
    let alt_stack =
        run.events(&[("name", "sigaltstack"), ("role", "alt-stack"), ("thread", "worker-0")]);
    claims
        .equal("stack mmap, bytes", "2101248", stack_mmap(&run))
        .equal("its guard, bytes", 4096, spawn["guard"].size())
        .equal(
            "clone3 explained",
            true,
            first(run.events(&[("name", "clone3")]))["note"].text().contains("shares memory"),
        )
        .equal(
            "arena mapped and kept, MiB",
            (Ok(128), 64),
            (
                arena["args"][1].text().parse().map(|bytes: u64| bytes >> 20),
                arena["region"].size() >> 20,
            ),
        )
        .equal(
            "alt-stack as the thread has it",
            true,
            first(alt_stack)["region"].range("") == run.said("thread").range("alt_stack_"),
        )
        .equal(
            "alt-stack guards",
            1,
            run.events(&[("role", "guard"), ("thread", "worker-0")]).len(),
        );
    for (asked, mapped) in [(1, "1052672"), (8, "8392704")] {
        let run = claims.trace(&format!("RUST_MIN_STACK={}", asked << 20));
        claims.equal(&format!("stack mmap for {asked} MiB"), mapped, stack_mmap(&run));
    }
    claims.on_a_quiet_machine();
    let woken = first(run.events(&[("type", "wake"), ("role", "join")]));
    claims.equal("join woken by the exit", spawn["child"].int(), woken["by"].int());
}

pub fn four_threads(claims: &mut Claims) {
    let run = claims.trace("200");
    let is_found = |truth: &&Value| {
        let name = format!("stack of {}", truth["name"].text());
        run.has_region("guard", truth.range("guard_"))
            && first(run.rows("regions", &[("name", &name)])).range("") == truth.range("stack_")
    };
    claims
        .equal(
            "tasks, address spaces",
            (5, 1),
            (run.report["threads"].list().len(), run.report["memory"].list().len()),
        )
        .equal("stacks with guard and name", 4, count(run.truth("thread"), is_found))
        .equal("findings", vec![], run.kinds_of_finding());
}

pub fn overflow(claims: &mut Claims) {
    let run = claims.trace("");
    let (signal, stack) =
        (first(run.events(&[("name", "SIGSEGV")])), run.said("thread").range("stack_"));
    claims
        .equal(
            "SIGSEGV",
            "hit the guard page of deep",
            signal["note"].text().split(',').next().unwrap_or_default(),
        )
        .equal(
            "real size of the stack",
            stack.end - stack.start,
            first(run.rows("threads", &[("name", "deep")]))["overflow"]["stack_bytes"].int(),
        )
        .equal("status in a shell", Some(134), run.status.signal().map(|signo| 128 + signo))
        .finds(&run, "stack-overflow");
}

pub fn cost(claims: &mut Claims) {
    let run = claims.trace("4000");
    let (memory, said, limits) =
        (&run.report["memory"][0], run.said("memory"), run.report["limits"][0]["limits"].list());
    let cpus = run.report["scheduler"]["cpu_count"].num();
    let one_arena = claims.trace("MALLOC_ARENA_MAX=1 100");
    claims
        .near(
            "address space, kB",
            said["vm_peak"].num() / 1024.0,
            1.0,
            memory["peak_bytes"].num() / 1024.0,
        )
        .between(
            "left as anon, %",
            0.0,
            1.0,
            memory["by_role"]["anon"].num() * 100.0 / memory["peak_bytes"].num(),
        )
        .near(
            "address space a thread, kB",
            2069.0,
            1.0,
            memory["per_thread"]["bytes"].num() / 1024.0,
        )
        .equal(
            "an arena, MiB",
            64.0,
            memory["by_role"]["arena"].num() / memory["arena_heaps"].num() / f64::from(1 << 20),
        )
        .between("arenas", 1.0, 8.0 * cpus, memory["arenas"].num())
        .equal("arenas under MALLOC_ARENA_MAX=1", 0, one_arena.report["memory"][0]["arenas"].int())
        .equal(
            "mappings a thread",
            said["mappings"].int() / 4000,
            memory["per_thread"]["mappings"].int(),
        )
        .add(
            "the limit that comes first",
            "named".into(),
            first(limits)["name"].text().into(),
            limits.len() >= 3,
        )
        .finds(&run, "arena-growth")
        .on_a_quiet_machine()
        .between(
            "resident a thread, kB",
            4.0,
            16.0,
            memory["per_thread"]["resident_bytes"].num() / 1024.0,
        )
        .near(
            "resident, kB",
            said["vm_rss"].num() / 1024.0,
            10.0,
            memory["resident"]["bytes"].num() / 1024.0,
        );
}

pub fn stacksize(claims: &mut Claims) {
    let runs = [claims.trace("1000 64"), claims.trace("1000 8192")];
    let [small, large] = runs.each_ref().map(|run| &run.report["memory"][0]);
    // Small stacks need not be at the peak of address space: malloc reserves 128 MiB for a moment to
    // align an arena, and two threads that do so at once outweigh them all.
    let small_bytes: u64 = runs[0].spawned().iter().map(|thread| thread["stack"].size()).sum();
    let kib_each = |bytes: u64| bytes as f64 / 1024.0 / 1000.0;
    claims
        .near("a stack of 64 KiB, KiB", 64.0, 1.0, kib_each(small_bytes))
        .near("a stack of 8 MiB, KiB", 8192.0, 1.0, kib_each(large["by_role"]["stack"].int()))
        .on_a_quiet_machine()
        .between(
            "resident, large over small",
            0.8,
            1.25,
            large["resident"]["bytes"].num() / small["resident"]["bytes"].num(),
        );
}

pub fn createcost(claims: &mut Claims) {
    let run = claims.trace("");
    let (said, scheduler) = (run.said("spawns"), &run.report["scheduler"]);
    let micros = |value: &Value| value.num() / 1000.0;
    claims
        .equal(
            "clones, first runs",
            (10_000, 10_000),
            (scheduler["spawn_call"]["count"].int(), scheduler["spawn_latency"]["count"].int()),
        )
        .on_a_quiet_machine()
        .near(
            "spawns a second",
            said["per_second"].num(),
            5.0,
            run.report["processes"][0]["spawns_per_second"].num(),
        )
        .between(
            "clone p50, within the spawn's, us",
            1.0,
            micros(&said["p50_ns"]),
            micros(&scheduler["spawn_call"]["p50_ns"]),
        )
        .between(
            "first run p50, before the closure's, us",
            1.0,
            micros(&said["start_p50_ns"]),
            micros(&scheduler["spawn_latency"]["p50_ns"]),
        )
        .finds(&run, "thread-churn");
}

pub fn reuse(claims: &mut Claims) {
    let (spawning, sending) = (claims.trace("2000 spawn"), claims.trace("2000 channel"));
    let switches_each = |run: &Observed| run.events(&[("dir", "out")]).len() as f64 / 2000.0;
    claims
        .equal(
            "stack mmaps for 2000 threads",
            1,
            spawning.events(&[("name", "mmap"), ("role", "stack")]).len(),
        )
        .equal("cached stacks reused", 1999, spawning.report["processes"][0]["reused_stacks"].int())
        .on_a_quiet_machine()
        .between("switches an item, spawning", 1.5, 3.5, switches_each(&spawning))
        .between("switches an item, by channel", 1.0, 3.0, switches_each(&sending));
}

pub fn oversub(claims: &mut Claims) {
    let (run, alone) = (claims.trace("64 50"), claims.trace("1 50"));
    let (said, cpus) = (run.truth("sched"), run.report["processes"][0]["cpu_count"].num());
    let total = |key| sum(run.spawned(), key) / 1e6;
    let life = |run: &Observed| {
        (sum(run.spawned(), "running_ns") + sum(run.spawned(), "runnable_ns"))
            / run.spawned().len() as f64
    };
    claims
        .between("preemptions that it counted", 1.0, ANY, sum(said.clone(), "involuntary"))
        .between(
            "preemptions",
            sum(said.clone(), "involuntary"),
            ANY,
            sum(run.spawned(), "involuntary"),
        )
        .finds(&run, "oversubscription")
        .on_a_quiet_machine()
        .near(
            "run-queue wait, ms",
            sum(said.clone(), "runnable_ns") / 1e6,
            2.0,
            total("runnable_ns"),
        )
        .near("running, ms", sum(said, "running_ns") / 1e6, 2.0, total("running_ns"))
        .near("each takes longer by", 64.0 / cpus, 25.0, life(&run) / life(&alone))
        .near(
            "CPUs kept busy",
            cpus,
            10.0,
            total("running_ns") * 1e6 / run.report["duration_ns"].num(),
        )
        .between(
            "time slice p50, ms",
            1.0,
            10.0,
            run.report["scheduler"]["time_slice"]["p50_ns"].num() / 1e6,
        );
}
