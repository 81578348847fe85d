//! The account of time, against what programs know of themselves.

mod paths;
mod stuck;

use crate::support::{Json, Value};

/// Whether a step, or a finding, has this function of the program's innermost on its stack.
fn is_in(step: &Value, function: &str) -> bool {
    let mut frames = step["stack"].as_array().into_iter().flatten();
    let mut functions = frames.by_ref().filter_map(|frame| frame["function"].as_str());
    let named = functions.find(|name| !name.starts_with('{'));
    named.is_some_and(|name| name.split("::").any(|part| part == function))
}

fn time_of(steps: &[Value], is_counted: impl Fn(&Value) -> bool) -> u64 {
    steps.iter().filter(|step| is_counted(step)).map(|step| step["time_ns"].int()).sum()
}
