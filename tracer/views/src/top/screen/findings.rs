//! Findings with their evidence and remedies, and the header's warnings in full.

use super::text::*;
use crate::top::SECOND;
use crate::top::feed::{Frame, SeenFinding};

pub fn page(frame: &Frame, room: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    if !frame.findings.iter().any(|seen| seen.finding.is_fault()) {
        lines.push("Nothing has been found wrong. So far this trace could not have shown:".into());
        lines
            .extend(frame.snapshot.unchecked.iter().flat_map(|gap| wrap("  - ", gap, room, FAINT)));
    }
    for SeenFinding { finding, first_seen, passed } in &frame.findings {
        let time = |ts| moment(ts, SECOND / 10);
        let (when, style) = match *passed {
            None => (format!("seen since {}", time(*first_seen)), PLAIN),
            Some(passed) => (
                format!("seen from {} to {}, and no longer", time(*first_seen), time(passed)),
                FAINT,
            ),
        };
        let cause =
            finding.symptom_of.map_or(String::new(), |cause| format!(", a symptom of {cause}"));
        let allowed = if finding.is_allowed { "allowed " } else { "" };
        let title = format!("{} ({allowed}{}){cause}, {when}", finding.kind, finding.severity);
        lines.push(rule(&title, room));
        lines.extend(wrap("", &finding.message, room, style.bold()));
        lines.extend(
            finding.evidence.iter().flat_map(|evidence| wrap("  - ", evidence, room, style)),
        );
        lines.extend(
            finding.stack.iter().flat_map(|frame| wrap("    > ", &frame.text, room, style)),
        );
        lines.extend(wrap("  try: ", &finding.remedy, room, style));
        lines.push(Line::default());
    }
    if !frame.answers.is_empty() {
        lines.push(rule("answers", room));
        lines
            .extend(frame.answers.iter().flat_map(|answer| wrap("", &answer.message, room, PLAIN)));
    }
    lines.extend(
        frame.snapshot.warnings.iter().flat_map(|warning| wrap("warning: ", warning, room, PLAIN)),
    );
    lines
}
