//! One JSON object for each event.

use anyhow::Result;

use super::{Format, Job};
use crate::source::live::TracerExit;
use crate::view::Jsonl;

pub const FORMAT: Format =
    Format { name: "jsonl", extension: "jsonl", aliases: &[], is_profile: false, write };

fn write(job: &Job<'_>) -> Result<TracerExit> {
    job.stream(Jsonl::new(job.output.writer(), job.select.style(), job.select.stacks))
}
