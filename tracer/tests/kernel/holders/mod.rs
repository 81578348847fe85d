//! Who holds a lock, against what the program says of itself.

mod deadlocks;
mod generated;
mod holds;
mod libraries;

use std::collections::BTreeSet;

use crate::support::{Json, Report, Run, Value};

pub fn culprits(run: &Run) -> BTreeSet<u64> {
    run.truth("culprit").iter().map(|truth| truth["tid"].int()).collect()
}

pub fn blamed(finding: &Value) -> BTreeSet<u64> {
    finding["tids"].list().iter().map(Json::int).collect()
}

fn deadlocks(report: &Report) -> Vec<&Value> {
    report.json["findings"].list().iter().filter(|finding| finding["kind"] == "deadlock").collect()
}
