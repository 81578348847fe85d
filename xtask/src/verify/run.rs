//! One recorded run of a target: what it said of itself, and what the tracer says of it.

use std::ops::Range;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use serde_json::Value;

use super::json::{count, flag, list, range, text};
use crate::cargo;

pub struct Run {
    pub status: ExitStatus,
    truth: Vec<Value>,
    pub events: Vec<Value>,
    pub report: Value,
}

fn json_lines<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Vec<Value>> {
    lines.map(|line| line.parse().with_context(|| format!("this is not JSON: {line}"))).collect()
}

impl Run {
    /// `line` has any `VAR=VALUE` for the target, `--faults` for the tracer, and the target's arguments.
    pub fn of(tracer: &Path, target: &Path, line: &str) -> Result<Self> {
        let recording = target.with_file_name("verify.trec");
        // A recording from before must not pass for this one.
        let _ = std::fs::remove_file(&recording);

        let mut record = Command::new(tracer);
        record.args(["record", "--backend", "ebpf", "--buffer-size", "128M", "-E", "TRUTH=1"]);
        let (mut options, mut args) = (Vec::new(), Vec::new());
        for word in line.split_whitespace() {
            if word.contains('=') {
                record.args(["-E", word]);
            } else if word == "--faults" {
                options.push(word);
            } else {
                args.push(word);
            }
        }
        let output =
            record.args(&options).arg("-o").arg(&recording).arg(target).args(args).output()?;
        let stdout = String::from_utf8_lossy(&output.stdout);

        let replay = |verb: &[&str]| {
            cargo::output(
                Command::new(tracer).args(verb).args(&options).arg("--from").arg(&recording),
            )
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
        };
        Ok(Self {
            status: output.status,
            truth: json_lines(stdout.lines().filter(|line| line.starts_with('{')))?,
            events: json_lines(replay(&["--format", "jsonl"])?.lines())?,
            report: replay(&["report", "--json"])?.parse()?,
        })
    }

    /// The target's lines of this kind. There must be some, or a claim about each would be empty.
    #[track_caller]
    pub fn truth(&self, kind: &str) -> Vec<&Value> {
        let lines = matching(&self.truth, &[("truth", kind)]);
        assert!(!lines.is_empty(), "the target printed no `{kind}`");
        lines
    }

    /// The first line of this kind.
    #[track_caller]
    pub fn said(&self, kind: &str) -> &Value {
        self.truth(kind)[0]
    }

    pub fn events(&self, fields: &[(&str, &str)]) -> Vec<&Value> {
        matching(&self.events, fields)
    }

    #[track_caller]
    pub fn rows(&self, key: &str, fields: &[(&str, &str)]) -> Vec<&Value> {
        matching(list(&self.report[key]), fields)
    }

    /// Every thread but the main one.
    #[track_caller]
    pub fn spawned(&self) -> &[Value] {
        &list(&self.report["threads"])[1..]
    }

    #[track_caller]
    pub fn kinds_of_finding(&self) -> Vec<&str> {
        list(&self.report["findings"]).iter().map(|finding| text(&finding["kind"])).collect()
    }

    #[track_caller]
    pub fn contended_locks(&self) -> usize {
        count(list(&self.report["locks"]), |lock| flag(&lock["contention"]))
    }

    pub fn has_region(&self, role: &str, wanted: Range<u64>) -> bool {
        self.rows("regions", &[("role", role)]).iter().any(|region| range(region, "") == wanted)
    }
}

fn matching<'a>(values: &'a [Value], fields: &[(&str, &str)]) -> Vec<&'a Value> {
    values.iter().filter(|value| fields.iter().all(|(key, wanted)| value[key] == *wanted)).collect()
}
