//! The lines that a plain trace prints.

use anyhow::Result;

use super::{Format, Job};
use crate::source::live::TracerExit;
use crate::view::{Dialect, Text};

pub const FORMAT: Format =
    Format { name: "text", extension: "txt", aliases: &[], is_profile: false, write };

fn write(job: &Job<'_>) -> Result<TracerExit> {
    job.stream(Text::new(
        job.output.writer(),
        job.show.text_options(job.select, job.output, Dialect::Annotated),
    ))
}
