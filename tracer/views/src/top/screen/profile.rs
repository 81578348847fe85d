//! The functions that have had most CPU time since the start, and those that were blocked longest.

use tracer_analysis::analyses::profile::FunctionRow;
use tracer_analysis::model::Snapshot;
use tracer_record::units::Share;

use super::text::*;

const ROWS: usize = 12;

pub fn page(snapshot: &Snapshot, room: usize) -> Vec<Line> {
    let (Some(sampling), Some(rows)) =
        (&snapshot.analyses.profile.sampling, &snapshot.analyses.profile.functions)
    else {
        return vec!["No stacks are sampled. That takes a --sample-rate above 0.".into()];
    };
    let time = |time: Option<u64>| or_unknown(time.map(duration));
    let share = |part: Option<u64>| {
        or_unknown(part.zip(sampling.cpu_ns).map(|(part, whole)| Share(part, whole)))
    };
    let row = |[first, second, third, name]: [&str; 4]| {
        clip(&format!("{first:>8} {second:>9} {third:>15}  {name}"), room)
    };
    let titles = |titles| Line::styled(row(titles), BOLD.underlined());

    let mut lines = vec![
        rule(&format!("on a CPU for {}", time(sampling.cpu_ns)), room),
        titles(["OWN", "SELF", "TOTAL", "FUNCTION"]),
    ];
    for hot in FunctionRow::ranked(rows, |row| row.own_ns.max(row.self_ns)).into_iter().take(ROWS) {
        lines.push(
            row([&share(hot.own_ns), &share(hot.self_ns), &share(hot.total_ns), &hot.name]).into(),
        );
    }
    lines.push(rule(
        &format!(
            "blocked for {}, besides {} idle{}",
            time(sampling.blocked_ns),
            time(sampling.idle_ns),
            match sampling.undecided_ns {
                None | Some(0) => String::new(),
                undecided => format!(" and {} on futexes of unknown purpose", time(undecided)),
            }
        ),
        room,
    ));
    lines.push(titles(["BLOCKED", "RUN QUEUE", "MOST ON", "FUNCTION"]));
    for slow in
        FunctionRow::ranked(rows, |row| row.blocked_ns.max(row.runnable_ns)).into_iter().take(ROWS)
    {
        lines.push(
            row([
                &time(slow.blocked_ns),
                &time(slow.runnable_ns),
                &or_unknown(slow.most_blocked_on()),
                &slow.name,
            ])
            .into(),
        );
    }
    lines.extend(sampling.hint().into_iter().flat_map(|hint| wrap("", hint, room, FAINT)));
    lines
}
