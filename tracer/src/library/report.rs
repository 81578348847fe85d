//! The library's report, which is that of `report --json`.

use std::io;

use serde::Deserialize;
use tracer_analysis::findings::Diagnosis;
use tracer_analysis::model::{Model, ModelOptions};
use tracer_record::Flow;

use super::{Error, Recording};

/// The totals of a trace, and what is wrong in it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The traced command and its arguments.
    pub command: Vec<String>,
    /// How long the trace lasted.
    pub duration_ns: u64,
    /// How many events it has.
    pub events: u64,
    /// How many messages from the kernel were lost.
    pub lost: u64,
    /// It is false if anything was lost, or the recording is damaged or cut short.
    pub complete: bool,
    /// What makes the figures less than they seem.
    pub warnings: Vec<String>,
    /// The faults that this trace could not have shown, in words. Their absence from `findings` proves nothing.
    pub unchecked: Vec<String>,
    /// What is wrong, the most important first.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    json: String,
}

impl Report {
    /// Returns the report as one JSON object, with the threads, locks, memory and profile that the manual lists.
    pub fn json(&self) -> &str {
        &self.json
    }

    pub(super) fn of(mut recording: Recording) -> Result<Self, Error> {
        let mut model = Model::new(ModelOptions::report(0), ());
        while recording.pump(&mut model)? == Flow::More {}
        let json =
            serde_json::to_string(&Diagnosis::of(model.snapshot())).map_err(io::Error::from)?;
        let report = serde_json::from_str(&json).map_err(io::Error::from)?;
        Ok(Self { json, ..report })
    }
}

/// Something that is wrong or worth knowing, with its evidence and its remedy.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The kind's name, as `--fail-on` takes it: `deadlock`, for example.
    pub kind: String,
    /// Whether it is a fault.
    pub severity: Severity,
    /// The process that it is about.
    pub pid: u32,
    /// The threads that it is about. It is empty for a finding about the whole process.
    pub tids: Vec<u32>,
    /// What happened, in one sentence.
    pub message: String,
    /// The figures and the stacks that show it.
    pub evidence: Vec<String>,
    /// What to change.
    pub remedy: String,
    /// The code to blame, innermost first. It is empty where that is not known.
    #[serde(default)]
    pub stack: Vec<Frame>,
    /// The time that threads have lost to it, or spent on it.
    pub cost_ns: Option<u64>,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// No author intends this: a deadlock or a leak, for example.
    Fault,
    /// It is worth knowing, and may well be intended.
    Note,
}

/// One function of a stack. What the binary does not tell is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Frame {
    /// The function's demangled name.
    pub function: Option<String>,
    /// The source file.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// The binary or library that has the code.
    pub module: Option<String>,
    /// Whether the function, file and line were worked out from the code, for lack of symbols or lines.
    #[serde(default)]
    pub inferred: bool,
}
