//! What each target must show at its full size, and what programs that we did not write must not.
//!
//! `cargo xtask verify` runs these tests one at a time, and prints each claim.

mod everyday;
mod outsiders;
mod system;
mod threads;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::Range;
use std::process::ExitStatus;

use crate::support::{Json, Recording, Tracer, Value, target, workspace};

macro_rules! targets {
    ($($module:ident: $($name:ident),*;)*) => {
        const TARGETS: &[&str] = &[$($(stringify!($name)),*),*];
        $($(
            #[test]
            #[ignore = "cargo xtask verify runs it"]
            fn $name() {
                require!(ebpf);
                Claims::check(stringify!($name), $module::$name);
            }
        )*)*
    };
}

targets! {
    threads: hello_thread, four_threads, overflow, cost, stacksize, createcost, reuse, oversub;
    system: paging, bump_arena, locality, false_sharing, round_robin, syscall_overhead;
    everyday: green_threads, locks, pool, deadlock, tokio_echo, axum_service;
}

#[test]
fn every_target_has_claims() {
    let sources = std::fs::read_dir(workspace().join("targets/src/bin")).unwrap().flatten();
    let names = sources.map(|source| source.path().file_stem().unwrap().display().to_string());
    assert_eq!(names.collect::<BTreeSet<_>>(), TARGETS.iter().map(|&name| name.into()).collect());
}

/// The claims about one target. Unlike an assertion, one that fails does not hide those after it.
pub struct Claims {
    target: &'static str,
    /// Whether the claims now being made need a quiet machine.
    is_timed: bool,
    failed: Vec<String>,
}

impl Claims {
    fn check(target: &'static str, make: fn(&mut Self)) {
        println!();
        let mut claims = Self { target, is_timed: false, failed: Vec::new() };
        make(&mut claims);
        assert!(claims.failed.is_empty(), "these do not hold: {:#?}", claims.failed);
    }

    /// `line` has any `VAR=VALUE` for the target, `--faults` for the tracer, and the target's arguments.
    fn trace(&self, line: &str) -> Observed {
        let options = if line.contains("--faults") { "--faults" } else { "" };
        let (mut tracer, mut args) =
            (Tracer::ebpf(&format!("--buffer-size 128M {options}")), Vec::new());
        for word in line.split_whitespace().filter(|&word| word != options) {
            match word.split_once('=') {
                Some((name, value)) => tracer = tracer.env(name, value),
                None => args.push(word),
            }
        }
        let run = tracer.record(target(self.target), &args);
        let truth = run.stdout.lines().filter(|line| line.starts_with('{'));
        let truth = truth.map(|line| line.parse().unwrap()).collect();
        let recording = Recording(run.output);
        let report = recording.report(options).json;
        assert_eq!(report["complete"], true, "{line} lost {} events", report["lost"]);
        Observed { status: run.status, truth, events: recording.events(options).events, report }
    }

    /// The claims from here on depend on timing.
    fn on_a_quiet_machine(&mut self) -> &mut Self {
        self.is_timed = true;
        self
    }

    fn add(&mut self, claim: &str, expected: String, observed: String, holds: bool) -> &mut Self {
        if !(self.is_timed && std::env::var_os("TRACER_TEST_NO_TIMING").is_some()) {
            let timing = if self.is_timed { " (timing)" } else { "" };
            let line = format!("{claim}{timing}: expected {expected}, observed {observed}");
            println!("  {} {line}", if holds { "yes" } else { "NO " });
            self.failed.extend((!holds).then_some(line));
        }
        self
    }

    fn equal<T: Debug + PartialEq>(&mut self, claim: &str, expected: T, observed: T) -> &mut Self {
        self.add(claim, format!("{expected:?}"), format!("{observed:?}"), expected == observed)
    }

    fn between(&mut self, claim: &str, low: f64, high: f64, observed: f64) -> &mut Self {
        let holds = (low..=high).contains(&observed);
        self.add(claim, format!("{low:.2} to {high:.2}"), format!("{observed:.2}"), holds)
    }

    fn near(&mut self, claim: &str, expected: f64, percent: f64, observed: f64) -> &mut Self {
        let margin = expected * percent / 100.0;
        self.between(claim, expected - margin, expected + margin, observed)
    }

    fn finds(&mut self, run: &Observed, kind: &str) -> &mut Self {
        let kinds = run.kinds_of_finding();
        self.add("finding", kind.into(), kinds.join(", "), kinds.contains(&kind))
    }
}

/// One run of a target: what it said of itself, and what the tracer says of it.
struct Observed {
    status: ExitStatus,
    truth: Vec<Value>,
    events: Vec<Value>,
    report: Value,
}

impl Observed {
    /// The target's lines of this kind. There must be some, or a claim about each would be empty.
    fn truth(&self, kind: &str) -> Vec<&Value> {
        let lines = matching(&self.truth, &[("truth", kind)]);
        assert!(!lines.is_empty(), "the target printed no `{kind}`");
        lines
    }

    fn said(&self, kind: &str) -> &Value {
        self.truth(kind)[0]
    }

    fn events(&self, fields: &[(&str, &str)]) -> Vec<&Value> {
        matching(&self.events, fields)
    }

    fn rows(&self, key: &str, fields: &[(&str, &str)]) -> Vec<&Value> {
        matching(self.report[key].list(), fields)
    }

    /// Every thread but the main one.
    fn spawned(&self) -> &[Value] {
        &self.report["threads"].list()[1..]
    }

    fn kinds_of_finding(&self) -> Vec<&str> {
        self.report["findings"].list().iter().map(|finding| finding["kind"].text()).collect()
    }

    fn contended_locks(&self) -> usize {
        count(self.report["locks"].list(), |lock| lock["contention"].flag())
    }

    fn has_region(&self, role: &str, wanted: Range<u64>) -> bool {
        self.rows("regions", &[("role", role)]).iter().any(|region| region.range("") == wanted)
    }
}

fn matching<'a>(values: &'a [Value], fields: &[(&str, &str)]) -> Vec<&'a Value> {
    values.iter().filter(|value| fields.iter().all(|(key, wanted)| value[key] == *wanted)).collect()
}

#[track_caller]
fn first<'a>(values: impl IntoIterator<Item = &'a Value>) -> &'a Value {
    values.into_iter().next().expect("there is no such entry")
}

/// Adds up one field of `values`, of which there must be some.
#[track_caller]
fn sum<'a>(values: impl IntoIterator<Item = &'a Value>, key: &str) -> f64 {
    let numbers = values.into_iter().map(|value| value[key].num());
    numbers.reduce(|total, number| total + number).expect("there is nothing to add up")
}

fn count<T>(values: impl IntoIterator<Item = T>, holds: impl FnMut(&T) -> bool) -> usize {
    values.into_iter().filter(holds).count()
}
