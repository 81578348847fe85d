//! The table of threads.

use std::ops::Range;

use tracer_analysis::model::snapshot::{ThreadSnapshot, ThreadState};
use tracer_record::Nanos;

use super::text::*;
use crate::top::feed::{Activity, Frame, Mode};
use crate::top::state::{Row, Threads};
use crate::top::{Order, SECOND};

const SPARK_COLUMNS: u64 = 8;
/// The width of the state, which is enough for `mutex at cache.rs:41, 3.2 s`.
const STATE_WIDTH: usize = 27;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Column {
    Name,
    Tid,
    Cpu,
    Running,
    Runnable,
    Blocked,
    Voluntary,
    Involuntary,
    Spark,
    P50,
    P99,
    Migrations,
    State,
}

use Column::*;

/// Each column with its title, its least width, and the order that sorts by it.
const COLUMNS: [(Column, &str, usize, Option<Order>); 13] = [
    (Name, "THREAD", 0, Some(Order::Name)),
    (Tid, "TID", 0, Some(Order::Tid)),
    (Cpu, "CPU", 3, None),
    (Running, "RUN%", 4, Some(Order::Running)),
    (Runnable, "RQ%", 4, Some(Order::Runnable)),
    (Blocked, "BLK%", 4, Some(Order::Blocked)),
    (Voluntary, "VOL/s", 5, Some(Order::Voluntary)),
    (Involuntary, "INV/s", 5, Some(Order::Involuntary)),
    (Spark, "SWITCHES", SPARK_COLUMNS as usize, None),
    (P50, "RQ p50", 7, None),
    (P99, "RQ p99", 7, Some(Order::P99)),
    (Migrations, "MIGR", 5, Some(Order::Migrations)),
    (State, "STATE", STATE_WIDTH, Some(Order::Wait)),
];

/// The order in which columns give way on a narrow screen.
const EXPENDABLE: [Column; 10] =
    [Migrations, P50, Cpu, Spark, Blocked, P99, Tid, Involuntary, Voluntary, Runnable];

/// The width of the names, which is enough for any that needed no escapes.
pub fn name_width(threads: &Threads, room: usize) -> usize {
    let longest = threads.rows.iter().map(|row| width(&row.name)).max().unwrap_or(0);
    longest.min((room / 5).max(15)).max(8)
}

pub fn tid_width(frame: &Frame) -> usize {
    let largest = frame.snapshot.threads.iter().map(|thread| thread.tid).max().unwrap_or(0);
    largest.to_string().len().max(4)
}

/// The table's lines. With no `room` they are for a file, and have every column of figures and no text
/// cut.
pub fn table(
    frame: &Frame,
    threads: &Threads,
    shown: Range<usize>,
    room: Option<usize>,
) -> Vec<Line> {
    let order = Some(threads.arrangement.order);
    let mut columns = COLUMNS.to_vec();
    columns[Name as usize].2 = name_width(threads, room.unwrap_or(usize::MAX));
    columns[Tid as usize].2 = tid_width(frame);
    let spent =
        |columns: &[(_, _, usize, _)]| columns.iter().map(|column| column.2 + 1).sum::<usize>();
    for spare in EXPENDABLE {
        let must_go = match room {
            Some(room) => spent(&columns) > room,
            None => spare == Spark,
        };
        if must_go {
            // The column that the rows are sorted by always stays.
            columns.retain(|&(column, .., sorts)| column != spare || sorts == order);
        }
    }
    let state_width = room.map(|room| (room + STATE_WIDTH).saturating_sub(spent(&columns)));
    let align = |column, text: &str, least| match column {
        Name | Spark => format!("{} ", pad(text, least)),
        State => format!(" {}", state_width.map_or(text.into(), |room| pad(text, room))),
        _ => format!("{text:>least$} "),
    };

    let is_grouped = threads.rows.first().is_some_and(|row| row.is_group);
    let titles = columns.iter().map(|&(column, title, least, sorts)| {
        let title = if is_grouped && column == Tid { "SIZE" } else { title };
        Span::styled(
            align(column, title, least),
            if sorts == order { INVERSE.bold() } else { BOLD.underlined() },
        )
    });
    let mut lines = vec![titles.collect::<Line>()];
    for index in shown {
        let row = &threads.rows[index];
        let is_selected = index == threads.scroll.index;
        let is_gone = !frame.is_final && row.threads(frame).all(|thread| thread.ended_ns.is_some());
        let cells = columns.iter().map(|&(column, _, least, _)| {
            let cell = match column {
                State => state(row, frame, state_width.unwrap_or(usize::MAX)),
                Spark => switches(row, frame, threads.shows_totals(frame)).into(),
                _ => figure_in(column, row, frame).into(),
            };
            let style = if is_selected {
                INVERSE
            } else if is_gone {
                FAINT
            } else {
                cell.style
            };
            Span::styled(align(column, &cell.content, least), style)
        });
        lines.push(cells.collect());
    }
    if threads.rows.is_empty() && !threads.arrangement.filter.is_empty() {
        lines.push(format!("No thread matches \"{}\".", threads.arrangement.filter).into());
    }
    lines
}

fn figure_in(column: Column, row: &Row, frame: &Frame) -> String {
    let percent = |time| row.activity.percent(time).map(figure);
    let rate = |switches| row.activity.per_second(switches).map(figure);
    or_unknown(match column {
        Tid if row.is_group => Some(row.members.len().to_string()),
        Tid => Some(row.first(frame).tid.to_string()),
        Cpu => row.first(frame).cpu.filter(|_| row.members.len() == 1).map(|cpu| cpu.to_string()),
        Running => percent(Activity::RUNNING),
        Runnable => percent(Activity::RUNNABLE),
        Blocked => percent(Activity::BLOCKED),
        Voluntary => rate(Activity::VOLUNTARY),
        Involuntary => rate(Activity::INVOLUNTARY),
        P50 => row.queue_wait(frame, |waits| waits.p50_ns).map(duration),
        P99 => row.queue_wait(frame, |waits| waits.p99_ns).map(duration),
        Migrations => row.migrations(frame).map(|count| figure(count as f64)),
        Name | Spark | State => Some(row.name.clone()),
    })
}

/// A row's switches as bars: a column a second, or the whole trace in as many columns.
fn switches(row: &Row, frame: &Frame, is_whole: bool) -> String {
    let timeline = &frame.timeline;
    let whole = (timeline.edge - timeline.start).div_ceil(SPARK_COLUMNS);
    let step = if is_whole { whole } else { whole.min(SECOND) };
    let count = |back: u64| {
        let ago = |steps: u64| timeline.edge.saturating_sub(step.saturating_mul(steps));
        row.members
            .iter()
            .map(|&at| timeline.threads[at].switches(&(ago(back + 1)..ago(back))))
            .sum()
    };
    sparkline(&(0..SPARK_COLUMNS).rev().map(count).collect::<Vec<_>>())
}

fn state(row: &Row, frame: &Frame, room: usize) -> Span {
    if row.members.len() == 1 {
        return state_of(row.first(frame), room);
    }
    let mut counts: Vec<(&str, usize)> = Vec::new();
    for thread in row.threads(frame) {
        let word = match &thread.wait {
            Some(wait) if thread.state == ThreadState::Blocked => {
                wait.on.split(' ').next().unwrap_or_default()
            }
            _ => word_for(thread.state),
        };
        match counts.iter_mut().find(|(known, _)| *known == word) {
            Some((_, count)) => *count += 1,
            None => counts.push((word, 1)),
        }
    }
    counts.sort_by_key(|&(word, count)| {
        (word == word_for(ThreadState::Ended), std::cmp::Reverse(count))
    });
    counts
        .iter()
        .map(|(word, count)| format!("{count} {word}"))
        .collect::<Vec<_>>()
        .join(", ")
        .into()
}

fn word_for(state: ThreadState) -> &'static str {
    match state {
        ThreadState::Running => "running",
        ThreadState::Runnable => "runnable",
        ThreadState::Blocked => "blocked",
        ThreadState::Stopped => "stopped",
        ThreadState::Ended => "ended",
        ThreadState::Unknown => "unknown",
    }
}

/// Below a second an age changes too fast for its tenths to be read.
fn rounded(age: Nanos) -> Nanos {
    let unit = [1_000_000, 1000].into_iter().find(|&unit| age >= 10 * unit).unwrap_or(1);
    age - age % unit
}

/// What the thread is doing, in as many words as fit.
pub fn state_of(thread: &ThreadSnapshot, room: usize) -> Span {
    let word = word_for(thread.state);
    let wait = match (thread.state, &thread.wait) {
        (ThreadState::Running, _) => return Span::styled(word, style_of(Mode::Running)),
        (ThreadState::Runnable, _) => return Span::styled(word, style_of(Mode::Runnable)),
        _ if thread.overflow.is_some() => return Span::styled("stack overflow", ALARM),
        (_, Some(wait)) if !wait.on.starts_with("exit") => wait,
        _ => return word.into(),
    };
    let lead = if thread.state == ThreadState::Ended { "ended in " } else { "" };
    let age =
        format!(", {}{}", if wait.at_least { ">" } else { "" }, duration(rounded(wait.age_ns)));
    let whole = format!("{lead}{}", wait.on);
    let room = room.saturating_sub(width(&age));
    // The place says more than the lock's name, and the role more than either.
    let text = match (wait.role, wait.on.split_once(" at ")) {
        _ if width(&whole) <= room => whole,
        (Some(role), Some((_, place))) => {
            let place = place.split(", ").next().unwrap_or(place);
            format!("{role} at {}", clip_start(place, room.saturating_sub(role.name().len() + 4)))
        }
        _ => wait.on.clone(),
    };
    let is_contending = wait.role.is_some_and(|role| role.is_contention());
    Span::styled(
        clip(&text, room) + &age,
        if is_contending { style_of(Mode::Contending) } else { PLAIN },
    )
}
