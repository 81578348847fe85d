//! A flame graph.

use anyhow::Result;
use tracer_capture::live::TracerExit;
use tracer_views::profile::write_flame_graph;

use super::{Format, Job};

pub const FORMAT: Format =
    Format { name: "svg", extension: "svg", aliases: &["flamegraph"], is_profile: true, write };

fn write(job: &Job<'_>) -> Result<TracerExit> {
    let baseline = job.baseline_stacks()?;
    let run = job.stacks()?;
    write_flame_graph(
        &run.view,
        baseline.as_ref(),
        &run.command,
        &run.warnings,
        job.output.writer(),
    )?;
    Ok(run.exit)
}
