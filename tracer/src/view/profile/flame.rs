//! Folded stacks, and the flame graph that is drawn from them.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use inferno::flamegraph;

use super::{Stacks, frame_names};

/// `thread;outer;inner WEIGHT`, sorted.
fn folded_lines(stacks: &Stacks) -> Vec<String> {
    let mut weights = BTreeMap::<String, u64>::new();
    for row in &stacks.rows {
        let names =
            std::iter::once(row.thread.clone()).chain(frame_names(&row.stack, row.activity));
        let names: Vec<_> = names.map(|name| name.replace(';', "\\x3b")).collect();
        let weight = weights.entry(names.join(";")).or_default();
        *weight = weight.saturating_add(row.amount);
    }
    weights.extend((stacks.dropped > 0).then(|| ("[dropped]".into(), stacks.dropped)));
    weights.into_iter().map(|(stack, weight)| format!("{stack} {weight}")).collect()
}

/// The format has no comments that all readers pass over, so a warning is a stack that weighs nothing.
pub fn write_folded(stacks: &Stacks, warnings: &[String], mut out: impl Write) -> Result<()> {
    for warning in warnings {
        writeln!(out, "[warning: {}] 0", warning.replace(';', ","))?;
    }
    for line in folded_lines(stacks) {
        writeln!(out, "{line}")?;
    }
    Ok(())
}

pub fn write_flame_graph(
    stacks: &Stacks,
    command: &str,
    warnings: &[String],
    out: impl Write,
) -> Result<()> {
    let mut options = flamegraph::Options::default();
    options.title = format!("{command}: {}", stacks.weight.name());
    options.subtitle = (!warnings.is_empty()).then(|| format!("warning: {}", warnings.join("; ")));
    options.count_name = stacks.weight.unit().into();
    options.deterministic = true;
    let mut lines = folded_lines(stacks);
    // inferno refuses to draw nothing.
    if lines.is_empty() {
        lines.push("[no samples] 1".into());
    }
    Ok(flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}
