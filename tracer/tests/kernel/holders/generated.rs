//! Programs made from seeds. With `LOCK_PROGRAMS=1000` and `--nocapture`, these give the figures in the docs.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use super::{blamed, deadlocks};
use crate::support::{Build, Json, Report, Run, Tracer, Value, lock_programs};

/// So many run under one tracer.
const BATCH: u64 = 20;

/// By what the threads have said.
#[derive(Default)]
struct Truth {
    seeds: BTreeMap<u64, u64>,
    /// Who holds what each thread waits for, or is joined by it.
    holders: BTreeMap<u64, BTreeSet<u64>>,
    /// Who else waits to write it.
    writers: BTreeMap<u64, BTreeSet<u64>>,
}

impl Truth {
    fn of(run: &Run) -> Self {
        let (holds, mut wants) = (run.truth("holds"), run.truth("wants"));
        let is_of_same_lock = |a: &Value, b: &Value| a["pid"] == b["pid"] && a["lock"] == b["lock"];
        // A thread that got what it wanted has said so in its last line.
        let lines: Vec<Value> = run.stdout.lines().map(|line| line.parse().unwrap()).collect();
        wants.retain(|want| lines.iter().rfind(|line| line["tid"] == want["tid"]) == Some(want));
        let notified = run.truth("notified");
        wants.extend(
            run.truth("condvar")
                .into_iter()
                .filter(|it| notified.iter().any(|by| is_of_same_lock(it, by))),
        );

        let mut truth = Self::default();
        for want in &wants {
            let is_in_the_way = |other: &&Value| {
                is_of_same_lock(want, other) && (want["shared"] != true || other["shared"] != true)
            };
            let tids = |all: &[Value]| {
                all.iter().filter(is_in_the_way).map(|it| it["tid"].int()).collect()
            };
            truth.holders.insert(want["tid"].int(), tids(&holds));
            truth.writers.insert(want["tid"].int(), tids(&wants));
        }
        for join in run.truth("joins") {
            truth.holders.insert(join["tid"].int(), [join["other"].int()].into());
        }
        truth.seeds =
            run.truth("program").iter().map(|it| (it["pid"].int(), it["seed"].int())).collect();
        truth
    }

    fn blockers(&self, tid: u64) -> BTreeSet<u64> {
        match self.holders.get(&tid) {
            Some(holders) if holders.is_empty() => self.writers[&tid].clone(),
            holders => holders.cloned().unwrap_or_default(),
        }
    }

    fn reached_from(&self, tid: u64) -> BTreeSet<u64> {
        let (mut reached, mut unvisited) = (BTreeSet::new(), vec![tid]);
        while let Some(next) = unvisited.pop() {
            unvisited
                .extend(self.blockers(next).into_iter().filter(|&blocker| reached.insert(blocker)));
        }
        reached
    }

    fn cycles(&self) -> BTreeSet<BTreeSet<u64>> {
        let with = |&tid: &u64| -> BTreeSet<_> {
            self.reached_from(tid)
                .into_iter()
                .filter(|&other| self.reached_from(other).contains(&tid))
                .collect()
        };
        self.holders.keys().map(with).filter(|cycle| !cycle.is_empty()).collect()
    }
}

#[derive(Debug, Default)]
struct Score {
    cycles: usize,
    proven: usize,
    holders_named: usize,
}

impl Score {
    fn add(&mut self, report: &Report, may_suspect: bool) {
        let truth = Truth::of(&report.run);
        for thread in
            report.json["threads"].list().iter().filter(|it| it["wait"]["blocked_by"].is_array())
        {
            let Some(seed) = truth.seeds.get(&thread["pid"].int()) else { continue };
            for blocker in thread["wait"]["blocked_by"].list() {
                let known =
                    if blocker["relation"] == "writer" { &truth.writers } else { &truth.holders };
                let is_true = known
                    .get(&thread["tid"].int())
                    .is_some_and(|it| it.contains(&blocker["tid"].int()));
                assert!(is_true, "a false holder in program {seed}: {:#}", thread["wait"]);
                self.holders_named += 1;
            }
        }

        let (cycles, mut proven) = (truth.cycles(), BTreeSet::new());
        for finding in
            deadlocks(report).into_iter().filter(|it| it["proven"] == true || !may_suspect)
        {
            // Which of several writers has got to the front of parking_lot's queue is not said.
            let is_beside = |cycle: &BTreeSet<u64>, tid: &u64| {
                cycle.contains(tid)
                    || truth.writers.get(tid).is_some_and(|it| !it.is_disjoint(cycle))
            };
            let cycle =
                cycles.iter().find(|cycle| blamed(finding).iter().all(|tid| is_beside(cycle, tid)));
            let seed = truth.seeds[&finding["pid"].int()];
            proven.insert(
                cycle.unwrap_or_else(|| panic!("a false deadlock in program {seed}: {finding:#}")),
            );
        }
        for missed in cycles.iter().filter(|cycle| !proven.contains(cycle)) {
            let thread =
                report.json["threads"].list().iter().find(|it| missed.contains(&it["tid"].int()));
            println!("not proven: program {}", truth.seeds[&thread.unwrap()["pid"].int()]);
        }
        self.cycles += cycles.len();
        self.proven += proven.len();
    }
}

fn score(build: Build) -> Score {
    let program = lock_programs(build);
    let count: u64 = Run::of(&mut Command::new(&program)).stdout.trim().parse().unwrap();
    let mut score = Score::default();
    for first in (0..count).step_by(BATCH as usize) {
        let range = [first, count.min(first + BATCH)].map(|seed| seed.to_string());
        let report = Tracer::new("--duration 2s").report(&program, &[&range[0], &range[1]]);
        score.add(&report, matches!(build, Build::Abort | Build::Shipped));
    }
    println!("{build:?}, {count} programs: {score:?}");
    score
}

#[test]
fn no_holder_is_false_and_nearly_every_cycle_is_proven() {
    for build in [Build::Debug, Build::Release, Build::Stripped] {
        let score = score(build);
        assert!(
            score.cycles > 0 && 100 * score.proven >= 95 * score.cycles,
            "{build:?}: {score:?}"
        );
    }
}

#[test]
fn with_less_cleanup_code_most_cycles_are_proven_and_still_nothing_is_false() {
    for (build, percent) in [(Build::FatLto, 95), (Build::Abort, 80), (Build::Shipped, 80)] {
        let score = score(build);
        assert!(100 * score.proven >= percent * score.cycles, "{build:?}: {score:?}");
    }
}
