//! Folded stacks, one to a line, which most flame graph tools read.

use anyhow::Result;
use tracer_capture::live::TracerExit;
use tracer_views::profile::write_folded;

use super::{Format, Job};

pub const FORMAT: Format = Format {
    name: "folded",
    extension: "folded",
    aliases: &["collapsed"],
    is_profile: true,
    write,
};

fn write(job: &Job<'_>) -> Result<TracerExit> {
    let baseline = job.baseline_stacks()?;
    let run = job.stacks()?;
    write_folded(&run.view, baseline.as_ref(), &run.warnings, job.output.writer())?;
    Ok(run.exit)
}
