//! One page for a browser: the timeline, with the report around it.

use anyhow::Result;

use super::{Format, Job};
use crate::findings::Diagnosis;
use crate::model::Wants;
use crate::source::live::TracerExit;
use crate::view::{Html, Timeline};

pub const FORMAT: Format =
    Format { name: "html", extension: "html", aliases: &["htm"], is_profile: false, write };

fn write(job: &Job<'_>) -> Result<TracerExit> {
    job.output.refuse_terminal()?;
    let wants =
        Wants { threads: job.filter.threads.clone(), ..Wants::report(job.since) }.with_timeline();
    let timeline = Timeline::new(Html::new(job.select.style()), job.filter.clone(), job.since);
    let (exit, model) = job.run(wants, timeline)?;
    let (timeline, _) = &model.view;
    timeline.painter().write(&Diagnosis::of(model.snapshot()), job.output.writer())?;
    Ok(exit)
}
