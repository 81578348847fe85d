//! A kind of finding as `--fail-on` and `--dump-on` name it, or `any`.

use std::fmt;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tracer_analysis::findings;
use tracer_analysis::model::snapshot::ThreadSnapshot;
use tracer_analysis::model::{Role, Snapshot};

const ANY: &str = "any";
const NEED_EVERY_CALL: [&str; 4] = [ANY, "small-io", "spinning", "panic"];
/// A light trace finds these by its surveys and samples, and any other by its calls.
const NEED_CALLS_OR_SURVEYS: [&str; 2] = ["descriptor-leak", "page-faults"];

const NEED_ROLES_OF_LOCKS: [&str; 2] = ["long-hold", "contention"];
const NEED_A_CENSUS: [&str; 3] = ["task-deadlock", "task-leak", "long-poll"];
const STRIPPED: &str =
    "the binary is stripped; give --debug-dir the folder of one that is not, or of its debug file";

#[derive(Clone)]
pub struct Kind(String);

impl Kind {
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        PossibleValuesParser::new(findings::kinds().chain([ANY]))
            .map(|kind| Self(kind.to_lowercase()))
    }

    pub fn is_any(&self) -> bool {
        self.0 == ANY
    }

    pub fn includes(&self, kind: &str) -> bool {
        self.is_any() || self.0 == kind
    }

    /// Why such a trace could miss it, if it could.
    pub fn hidden_because(&self, has_all_calls: bool, is_light: bool) -> Option<&'static str> {
        let is_among = |kinds: &[&str]| kinds.contains(&self.0.as_str());
        if is_light {
            return is_among(&NEED_EVERY_CALL).then_some("--light sees few calls");
        }
        let needs_calls = is_among(&NEED_EVERY_CALL) || is_among(&NEED_CALLS_OR_SURVEYS);
        (needs_calls && !has_all_calls).then_some("-e has left calls out")
    }

    /// Why this trace may have missed it, by its options or by what it could not make out of the program.
    pub fn unchecked_because<'a>(&self, run: &'a Snapshot) -> Option<&'a str> {
        let needs = |kinds: &[&str]| kinds.iter().any(|kind| self.includes(kind));
        let of_tasks = run.asynchronous.runtimes.iter().find_map(|runtime| {
            let needs_tasks = needs(&NEED_A_CENSUS) || self.includes("blocking-in-async");
            let hidden = runtime.hidden_because.as_deref().filter(|_| needs_tasks);
            hidden.or(runtime.no_census_because.as_deref().filter(|_| needs(&NEED_A_CENSUS)))
        });
        let needs_symbols = (self.is_any() && run.is_stripped)
            || (needs(&NEED_ROLES_OF_LOCKS) && run.has_hidden_locks())
            || (self.includes("panic")
                && run.processes.iter().any(|it| it.conduct.has_unproven_panic))
            || (self.includes("deadlock")
                && run.is_stripped
                && run.threads.iter().any(may_be_deadlocked));
        self.hidden_because(run.has_all_calls, run.light)
            .or(of_tasks)
            .or(needs_symbols.then_some(STRIPPED))
    }
}

/// Without symbols, only its holder shows that a thread is stuck on a lock. This one's could not be learnt.
fn may_be_deadlocked(thread: &ThreadSnapshot) -> bool {
    thread.wait.as_ref().filter(|_| thread.is_present()).is_some_and(|wait| {
        let has_gap = wait.inspected.as_ref().is_some_and(|inspected| inspected.gap.is_some());
        wait.role == Some(Role::Futex) && wait.is_settled() && has_gap
    })
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
