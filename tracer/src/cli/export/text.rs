//! The lines that a plain trace prints.

use anyhow::Result;
use tracer_capture::live::TracerExit;
use tracer_views::{Dialect, Text};

use super::{Format, Job};

pub const FORMAT: Format =
    Format { name: "text", extension: "txt", aliases: &[], is_profile: false, write };

fn write(job: &Job<'_>) -> Result<TracerExit> {
    job.stream(Text::new(
        job.output.writer(),
        job.show.text_options(job.select, job.output, Dialect::Annotated),
    ))
}
