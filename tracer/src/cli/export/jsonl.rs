//! One JSON object for each event.

use anyhow::Result;
use tracer_capture::live::TracerExit;
use tracer_views::Jsonl;

use super::{Format, Job};

pub const FORMAT: Format =
    Format { name: "jsonl", extension: "jsonl", aliases: &[], is_profile: false, write };

fn write(job: &Job<'_>) -> Result<TracerExit> {
    job.stream(Jsonl::new(job.output.writer(), job.select.style(), job.select.stacks))
}
