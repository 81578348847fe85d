//! One recorded run of a target: what it said of itself, and what the tracer says of it.

use std::ops::Range;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use serde_json::Value;

pub struct Run {
    pub status: ExitStatus,
    truth: Vec<Value>,
    pub events: Vec<Value>,
    pub report: Value,
}

fn json_lines(bytes: &[u8]) -> Vec<Value> {
    bytes
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect()
}

impl Run {
    pub fn of(built: &Path, target: &str, line: &str) -> Result<Self> {
        let tracer = || Command::new(built.join("tracer"));
        let recording = built.join("verify.trec");
        let (env, rest): (Vec<_>, Vec<_>) =
            line.split_whitespace().partition(|word| word.contains('='));
        let (options, args): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(|&word| word == "--faults");
        let mut record = tracer();
        record
            .args(["record", "--backend", "ebpf", "--buffer-size", "128M", "-E", "TRUTH=1", "-o"])
            .arg(&recording)
            .args(&options);
        // A recording from before must not pass for this one.
        let _ = std::fs::remove_file(&recording);
        let output = record
            .args(env.into_iter().flat_map(|setting| ["-E", setting]))
            .arg(built.join(target))
            .args(args)
            .output()?;
        let read = |verb: &[&str]| {
            tracer()
                .args(verb)
                .args(&options)
                .arg("--from")
                .arg(&recording)
                .output()
                .map(|output| json_lines(&output.stdout))
        };
        let report = read(&["report", "--json"])?
            .pop()
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        Ok(Self {
            status: output.status,
            truth: json_lines(&output.stdout),
            events: read(&["--format", "jsonl"])?,
            report,
        })
    }

    pub fn truth(&self, kind: &str) -> Vec<&Value> {
        matching(&self.truth, &[("truth", kind)])
    }

    /// The first line of this kind, or null.
    pub fn said(&self, kind: &str) -> &Value {
        first(self.truth(kind))
    }

    pub fn events(&self, fields: &[(&str, &str)]) -> Vec<&Value> {
        matching(&self.events, fields)
    }

    pub fn rows(&self, key: &str, fields: &[(&str, &str)]) -> Vec<&Value> {
        matching(list(&self.report[key]), fields)
    }

    /// All but the first.
    pub fn spawned(&self) -> &[Value] {
        list(&self.report["threads"]).get(1..).unwrap_or_default()
    }

    pub fn kinds_of_finding(&self) -> Vec<&str> {
        list(&self.report["findings"]).iter().map(|finding| text(&finding["kind"])).collect()
    }

    pub fn has_region(&self, role: &str, wanted: Range<u64>) -> bool {
        self.rows("regions", &[("role", role)]).iter().any(|region| range(region, "") == wanted)
    }
}

fn matching<'a>(values: &'a [Value], fields: &[(&str, &str)]) -> Vec<&'a Value> {
    values.iter().filter(|value| fields.iter().all(|(key, wanted)| value[key] == *wanted)).collect()
}

// What is missing reads as something that no claim expects.

pub fn first(values: Vec<&Value>) -> &Value {
    values.first().copied().unwrap_or(&Value::Null)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("missing")
}

pub fn num(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

/// A number, or an address written as `"0x..."`.
pub fn int(value: &Value) -> u64 {
    value
        .as_u64()
        .or_else(|| u64::from_str_radix(value.as_str()?.strip_prefix("0x")?, 16).ok())
        .unwrap_or(u64::MAX)
}

pub fn range(value: &Value, prefix: &str) -> Range<u64> {
    int(&value[format!("{prefix}start")])..int(&value[format!("{prefix}end")])
}

pub fn size(value: &Value) -> u64 {
    range(value, "").end.saturating_sub(range(value, "").start)
}

pub fn sum<'a>(values: impl IntoIterator<Item = &'a Value>, key: &str) -> f64 {
    values.into_iter().map(|value| num(&value[key])).sum()
}

pub fn count<T>(values: impl IntoIterator<Item = T>, holds: impl FnMut(&T) -> bool) -> usize {
    values.into_iter().filter(holds).count()
}
