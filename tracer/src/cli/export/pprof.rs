//! A profile for `go tool pprof`, and for the services that take its format.

use anyhow::Result;
use tracer_capture::live::TracerExit;
use tracer_views::profile::write_pprof;

use super::{Format, Job};

pub const FORMAT: Format =
    Format { name: "pprof", extension: "pprof", aliases: &["pb.gz"], is_profile: true, write };

fn write(job: &Job<'_>) -> Result<TracerExit> {
    job.output.refuse_terminal()?;
    let run = job.stacks()?;
    write_pprof(&run.view, run.duration, &run.warnings, job.output.writer())?;
    Ok(run.exit)
}
