//! The critical path so far, and what tasks have awaited.

use tracer_analysis::analyses::time::StepRow;
use tracer_analysis::model::Snapshot;
use tracer_record::units::Share;

use super::text::*;

const ROWS: usize = 6;

pub fn page(snapshot: &Snapshot, room: usize) -> Vec<Line> {
    let time = &snapshot.analyses.time;
    let row = |step: &StepRow, figure: String| {
        Line::from(clip(&format!("{:>8} {figure:>9}  {step}", duration(step.time_ns)), room))
    };
    let mut lines = vec![rule("the critical path", room)];
    let steps = time.critical_path.iter().take(ROWS);
    lines
        .extend(steps.map(|step| row(step, Share(step.time_ns, snapshot.duration_ns).to_string())));
    if !time.awaits.is_empty() {
        lines.push(rule("awaits, summed over so many tasks", room));
        lines.extend(time.awaits.iter().take(ROWS).map(|it| row(&it.step, it.tasks.to_string())));
    }
    lines
}
