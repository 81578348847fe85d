//! A profile for profiler.firefox.com.

use anyhow::Result;
use tracer_capture::live::TracerExit;
use tracer_views::profile::Firefox;

use super::{Format, Job};

pub const FORMAT: Format =
    Format { name: "firefox", extension: "profile.json", aliases: &[], is_profile: true, write };

fn write(job: &Job<'_>) -> Result<TracerExit> {
    let mut run = job.profile(Firefox::new(job.weight, job.grouping))?;
    run.check(run.view.is_empty(), run.view.dropped() > 0);
    run.view.write(&run.command, &run.warnings, job.output.writer())?;
    Ok(run.exit)
}
