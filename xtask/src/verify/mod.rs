//! `cargo xtask verify`: runs every target under the tracer, and checks what each must show.
//! Then it scores the report on programs with planted faults.

mod everyday;
mod json;
mod outsiders;
mod planted;
mod run;
mod system;
mod threads;

use std::fmt::Debug;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

use crate::{cargo, table};
use run::Run;

#[derive(Args)]
pub struct Verify {
    /// Only these targets
    names: Vec<String>,
    /// Only score the planted faults; any names are then of those programs
    #[arg(long)]
    planted: bool,
    /// Score them under `--light`
    #[arg(long, requires = "planted")]
    light: bool,
    /// Leave out the claims that need a quiet machine
    #[arg(long)]
    no_timing: bool,
    /// Check this binary instead of a release build of the tracer
    #[arg(long, value_name = "FILE")]
    tracer: Option<PathBuf>,
}

type Check = fn(&mut Claims) -> Result<()>;

/// Runs the targets, and collects a row of the table for each claim about them.
#[derive(Default)]
pub struct Claims {
    tracer: PathBuf,
    /// The folder that holds the targets.
    built: PathBuf,
    target: &'static str,
    /// Whether the claims now being made need a quiet machine.
    timed: bool,
    no_timing: bool,
    rows: Vec<Vec<String>>,
    failures: usize,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let checks = [threads::CHECKS, system::CHECKS, everyday::CHECKS].concat();
        let mut known: Vec<_> = checks.iter().map(|(name, _)| *name).collect();
        known.sort_unstable();
        ensure!(
            known == crate::run::target_names()?,
            "every target needs claims, and only these have them: {known:?}"
        );
        ensure!(
            self.planted || self.names.iter().all(|name| known.contains(&name.as_str())),
            "the targets are: {}",
            known.join(", ")
        );
        let (tracer, built) = match self.tracer {
            Some(tracer) => (std::path::absolute(tracer)?, cargo::build_targets()?),
            None => {
                let built = cargo::build_release()?;
                (built.join("tracer"), built)
            }
        };
        if self.planted {
            return score(&tracer, &self.names, self.light);
        }

        let rows = vec![table::row(["Target", "Claim", "Expected", "Observed", "Holds"])];
        let mut claims =
            Claims { tracer, built, no_timing: self.no_timing, rows, ..Claims::default() };
        for (name, check) in checks {
            if self.names.is_empty() || self.names.iter().any(|wanted| wanted == name) {
                claims.check(name, check)?;
            }
        }
        table::print(&claims.rows);
        println!("{} passed, {} failed", claims.rows.len() - 1 - claims.failures, claims.failures);
        let scored = if self.names.is_empty() { score(&claims.tracer, &[], false) } else { Ok(()) };
        ensure!(claims.failures == 0, "not every claim holds");
        scored
    }
}

/// With any `names`, only those of the planted faults are tried.
fn score(tracer: &Path, names: &[String], is_light: bool) -> Result<()> {
    let is_full = planted::score(tracer, names, is_light)?;
    ensure!(!names.is_empty() || outsiders::check(tracer, is_light)?, "a finding is false");
    ensure!(is_full, "the score is not full");
    Ok(())
}

impl Claims {
    /// Makes the claims about one target. If they read a field that is missing, that is one more
    /// claim, which fails. The panic has then printed the line that did the reading.
    fn check(&mut self, target: &'static str, check: Check) -> Result<()> {
        self.target = target;
        self.timed = false;
        match panic::catch_unwind(AssertUnwindSafe(|| check(self))) {
            Ok(outcome) => outcome,
            Err(panic) => {
                let message = panic.downcast_ref::<String>().cloned().unwrap_or_default();
                self.add("what the next claim reads", "there".into(), message, false);
                Ok(())
            }
        }
    }

    /// `line` is any `VAR=VALUE` and tracer options, then the target's arguments.
    fn trace(&mut self, line: &str) -> Result<Run> {
        let run = Run::of(&self.tracer, &self.built.join(self.target), line)?;
        ensure!(
            run.report["complete"] == true,
            "{} {line} lost {} events",
            self.target,
            run.report["lost"]
        );
        Ok(run)
    }

    /// The claims from here on depend on timing.
    fn on_a_quiet_machine(&mut self) -> &mut Self {
        self.timed = true;
        self
    }

    fn add(&mut self, claim: &str, expected: String, observed: String, holds: bool) -> &mut Self {
        if !(self.timed && self.no_timing) {
            let verdict = format!(
                "{}{}",
                if holds { "yes" } else { "NO" },
                if self.timed { " (timing)" } else { "" }
            );
            self.rows.push(table::row([self.target, claim, &expected, &observed, &verdict]));
            self.failures += usize::from(!holds);
        }
        self
    }

    fn equal<T: Debug + PartialEq>(&mut self, claim: &str, expected: T, observed: T) -> &mut Self {
        let show = |value: &T| format!("{value:?}").replace('"', "");
        self.add(claim, show(&expected), show(&observed), expected == observed)
    }

    fn between(&mut self, claim: &str, low: f64, high: f64, observed: f64) -> &mut Self {
        let expected = if high == f64::INFINITY {
            format!("at least {}", short(low))
        } else {
            format!("{} to {}", short(low), short(high))
        };
        self.add(claim, expected, short(observed), (low..=high).contains(&observed))
    }

    fn near(&mut self, claim: &str, expected: f64, percent: f64, observed: f64) -> &mut Self {
        let holds = (observed - expected).abs() <= expected * percent / 100.0;
        self.add(claim, format!("{} within {percent}%", short(expected)), short(observed), holds)
    }

    fn finds(&mut self, run: &Run, kind: &str) -> &mut Self {
        let kinds = run.kinds_of_finding();
        self.add("finding", kind.into(), kinds.join(", "), kinds.contains(&kind))
    }
}

fn short(number: f64) -> String {
    if number.abs() >= 100.0 || number.fract() == 0.0 {
        format!("{number:.0}")
    } else {
        format!("{number:.2}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_about_a_missing_list_fails() {
        let mut claims = Claims::default();
        let no_locks: Check = |claims| {
            claims.equal("locks", 0, json::list(&json!({ "lock": [] })["locks"]).len());
            Ok(())
        };
        assert!(claims.check("target", no_locks).is_ok());
        assert_eq!(claims.failures, 1);
        assert_eq!(claims.rows[0][3], "null in place of a list");
    }
}
