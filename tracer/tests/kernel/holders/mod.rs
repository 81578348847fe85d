//! Who holds a lock, against what the program says of itself.

mod deadlocks;
mod generated;
mod holds;
mod libraries;

use std::collections::BTreeSet;
use std::path::Path;

use crate::support::{Json, Report, Run, Value};

pub fn culprits(run: &Run) -> BTreeSet<u64> {
    run.truth("culprit").iter().map(|truth| truth["tid"].int()).collect()
}

pub fn blamed(finding: &Value) -> BTreeSet<u64> {
    finding["tids"].list().iter().map(Json::int).collect()
}

/// Whether this many deadlocks have been proven.
pub fn has_proven(count: usize) -> impl Fn(&Report) -> bool {
    move |report| deadlocks(report).iter().filter(|it| it["proven"] == true).count() >= count
}

/// The arguments with which `sh` runs each scene as a process. They only sleep, so one trace has them all.
fn side_by_side<'a>(program: &'a Path, scenes: &[&'a str]) -> Vec<&'a str> {
    let script = r#"for scene; do "$0" "$scene" & done; wait"#;
    [&["-c", script, program.to_str().unwrap()], scenes].concat()
}

fn deadlocks(report: &Report) -> Vec<&Value> {
    report.json["findings"].list().iter().filter(|finding| finding["kind"] == "deadlock").collect()
}
