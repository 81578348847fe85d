//! One page for a browser: the timeline, with the report around it.

use anyhow::Result;
use tracer_analysis::comparison::Comparison;
use tracer_analysis::findings::Diagnosis;
use tracer_analysis::model::ModelOptions;
use tracer_capture::live::TracerExit;
use tracer_views::{Html, Outline, Timeline};

use super::{Format, Job};

pub const FORMAT: Format =
    Format { name: "html", extension: "html", aliases: &["htm"], is_profile: false, write };

fn write(job: &Job<'_>) -> Result<TracerExit> {
    job.output.refuse_terminal()?;
    let totals =
        ModelOptions { threads: job.filter.threads.clone(), ..ModelOptions::report(job.since) };
    let baseline = job
        .baseline
        .map(|path| job.subject.sum_up_baseline(path, &totals, job.redaction))
        .transpose()?;
    let wants = ModelOptions { gauges: true, samples: true, ..totals.with_timeline() };
    let timeline = Timeline::new(Html::new(job.select.style()), job.filter.clone(), job.since);
    let (exit, model) = job.run(wants, timeline)?;

    let diagnosis = Diagnosis::allowing(model.snapshot(), job.allowed);
    let outline = Outline {
        comparison: baseline
            .map(|baseline| Comparison::of(&baseline, &diagnosis.snapshot).with_file(job.baseline)),
        filters: job.subject.describe_window().into_iter().chain(job.filter.describe()).collect(),
        is_redacted: job.redaction.is_some(),
        diagnosis,
    };
    let (timeline, _) = &model.view;
    timeline.painter().write(&outline, job.output.writer())?;
    Ok(exit)
}
