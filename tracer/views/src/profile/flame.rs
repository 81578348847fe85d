//! Folded stacks, and the flame graph that is drawn from them.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use inferno::flamegraph;

use super::{Stacks, frame_names};

/// The lines `thread;outer;inner WEIGHT`, sorted. With a baseline, its weight comes before the other.
fn folded_lines(stacks: &Stacks, baseline: Option<&Stacks>) -> Vec<String> {
    let mut after = weights(stacks);
    let Some(before) = baseline.map(weights) else {
        return after.into_iter().map(|(stack, weight)| format!("{stack} {weight}")).collect();
    };
    for stack in before.keys() {
        after.entry(stack.clone()).or_default();
    }
    after
        .into_iter()
        .map(|(stack, weight)| format!("{stack} {} {weight}", before.get(&stack).unwrap_or(&0)))
        .collect()
}

fn weights(stacks: &Stacks) -> BTreeMap<String, u64> {
    let mut weights = BTreeMap::<String, u64>::new();
    for row in &stacks.rows {
        let names =
            std::iter::once(row.thread.clone()).chain(frame_names(&row.stack, row.leaf.clone()));
        let names: Vec<_> = names.map(|name| name.replace(';', "\\x3b")).collect();
        let mut line = names.join(";");
        // Readers drop a line that begins as a comment does, and trim white space from the others.
        if let Some(first @ ('#' | ' ')) = line.chars().next() {
            line.replace_range(..1, &format!("\\x{:02x}", u32::from(first)));
        }
        let weight = weights.entry(line).or_default();
        *weight = weight.saturating_add(row.amount);
    }
    weights.extend((stacks.dropped > 0).then(|| ("[dropped]".into(), stacks.dropped)));
    weights
}

/// The format has no comments that all readers pass over, so a warning is a stack that weighs nothing.
pub fn write_folded(
    stacks: &Stacks,
    baseline: Option<&Stacks>,
    warnings: &[String],
    mut out: impl Write,
) -> Result<()> {
    for warning in warnings {
        let nothing = if baseline.is_some() { "0 0" } else { "0" };
        writeln!(out, "[warning: {}] {nothing}", warning.replace(';', ","))?;
    }
    for line in folded_lines(stacks, baseline) {
        writeln!(out, "{line}")?;
    }
    Ok(())
}

pub fn write_flame_graph(
    stacks: &Stacks,
    baseline: Option<&Stacks>,
    command: &str,
    warnings: &[String],
    out: impl Write,
) -> Result<()> {
    let mut options = flamegraph::Options::default();
    options.title = format!("{command}: {}", stacks.weight.name());
    if baseline.is_some() {
        options.title += ", red where it has grown since the baseline, blue where it has shrunk";
    }
    options.subtitle = (!warnings.is_empty()).then(|| format!("warning: {}", warnings.join("; ")));
    options.count_name = stacks.weight.unit().into();
    options.deterministic = true;
    let mut lines = folded_lines(stacks, baseline);
    // inferno refuses to draw nothing.
    if lines.is_empty() {
        lines.push("[no samples] 1".into());
    }
    Ok(flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}
