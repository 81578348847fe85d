//! The score: how many planted faults one plain `tracer report` names first, with their function,
//! and in how many of their healthy twins it finds nothing.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use super::json::{list, text};
use crate::{cargo, table};

const NEIGHBOURS_FOR_EACH_CPU: usize = 4;

/// Only a call shows these faults, or the function that makes them. So a light trace is not scored on them.
const SHOWN_BY_CALLS: [&str; 4] = ["small-io", "spinning", "panic", "descriptor-leak"];

/// Processes that take the CPUs, until they are dropped.
struct Neighbours(Vec<Child>);

impl Drop for Neighbours {
    fn drop(&mut self) {
        for neighbour in &mut self.0 {
            // Either fails only if it has ended already.
            let _ = neighbour.kill();
            let _ = neighbour.wait();
        }
    }
}

/// Prints the table and the score, and says whether that is full. With any `names`, only those are run.
pub fn score(tracer: &Path, names: &[String], is_light: bool) -> Result<bool> {
    cargo::run(cargo::command().args(["build", "--locked", "--release", "--package", "planted"]))?;
    let planted = cargo::target_dir().join("release/planted");
    let mut rows = vec![table::row(["Program", "Planted", "Named first", "In its healthy twin"])];
    let (mut named, mut clean) = (0, 0);
    for line in cargo::output(&mut Command::new(&planted))?.lines() {
        let [name, kind, function] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        let is_wanted = names.is_empty() || names.iter().any(|wanted| wanted == name);
        if !is_wanted || (is_light && SHOWN_BY_CALLS.contains(&kind)) {
            continue;
        }
        let neighbours =
            if kind == "cpu-starved" { Some(start_neighbours(&planted)?) } else { None };
        let faulty = findings(tracer, is_light, &planted, &[name])?;
        drop(neighbours);
        let healthy = findings(tracer, is_light, &planted, &[name, "healthy"])?;

        let is_named =
            faulty.first().is_some_and(|first| first["kind"] == kind && blames(first, function));
        named += usize::from(is_named);
        clean += usize::from(healthy.is_empty());
        let verdict = if is_named { "yes".into() } else { format!("NO: {}", describe(&faulty)) };
        let twin = if healthy.is_empty() {
            "nothing".into()
        } else {
            format!("FALSE: {}", describe(&healthy))
        };
        rows.push(table::row([name, &format!("{kind} in {function}"), &verdict, &twin]));
    }
    table::print(&rows);
    let all = rows.len() - 1;
    println!(
        "{named} of {all} faults named first with their function, and nothing found in {clean} of {all} healthy twins"
    );
    Ok(all > 0 && named == all && clean == all)
}

fn start_neighbours(planted: &Path) -> Result<Neighbours> {
    let mut neighbours = Neighbours(Vec::new());
    for _ in 0..NEIGHBOURS_FOR_EACH_CPU * std::thread::available_parallelism()?.get() {
        neighbours.0.push(Command::new(planted).arg("neighbour").spawn()?);
    }
    Ok(neighbours)
}

fn findings(tracer: &Path, is_light: bool, planted: &Path, args: &[&str]) -> Result<Vec<Value>> {
    let mut command = Command::new(tracer);
    // Under sudo the tracer would run it as the user, who may not make a cgroup.
    command
        .args(["report", "--json"])
        .args(is_light.then_some("--light"))
        .arg(planted)
        .args(args)
        .env_remove("SUDO_UID")
        .env_remove("RUST_BACKTRACE");
    let output = command.stdin(Stdio::null()).output()?;
    let report: Value = serde_json::from_slice(&output.stdout).with_context(|| {
        format!("there is no report of {args:?}: {}", String::from_utf8_lossy(&output.stderr))
    })?;
    Ok(list(&report["findings"]).to_vec())
}

/// The function must be in the message, or be the innermost of the program's own on the stack.
fn blames(finding: &Value, function: &str) -> bool {
    let mut functions = finding["stack"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|frame| frame["function"].as_str());
    text(&finding["message"]).contains(function)
        || functions
            .find(|name| name.contains("planted"))
            .is_some_and(|name| name.contains(function))
}

fn describe(findings: &[Value]) -> String {
    findings.first().map_or("nothing".into(), |first| {
        format!("[{}] {}", text(&first["kind"]), text(&first["message"]))
    })
}
