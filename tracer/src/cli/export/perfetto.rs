//! A trace for ui.perfetto.dev.

use anyhow::Result;
use tracer_analysis::model::ModelOptions;
use tracer_capture::live::TracerExit;
use tracer_views::{Perfetto, Timeline};

use super::{Format, Job};

pub const FORMAT: Format = Format {
    name: "perfetto",
    extension: "pftrace",
    aliases: &["perfetto-trace"],
    is_profile: false,
    write,
};

fn write(job: &Job<'_>) -> Result<TracerExit> {
    job.output.refuse_terminal()?;
    let painter = Perfetto::new(job.output.writer(), job.select.style(), job.select.stacks);
    let wants = ModelOptions {
        gauges: true,
        statistics: true,
        profile: true,
        samples: true,
        ..job.events()
    }
    .with_timeline();
    let (exit, mut model) =
        job.run(wants, Timeline::new(painter, job.filter.clone(), job.since))?;
    let snapshot = model.snapshot();
    model.view.0.painter_mut().add_paths(&snapshot)?;
    Ok(exit)
}
