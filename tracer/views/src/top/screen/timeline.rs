//! Lanes against time: one for each CPU, two for all threads, and one for each row of the table.

use std::collections::HashSet;
use std::ops::Range;

use tracer_record::Nanos;
use unicode_width::UnicodeWidthChar;

use super::text::*;
use super::{Room, threads};
use crate::top::App;
use crate::top::feed::{Frame, Lane, Mode, Shares};
use crate::top::state::{Row, Window};

const RUNNABLE: char = '░';
const CONTENDING: char = 'x';
const BLOCKED: char = '·';
const NOT_KNOWN: char = '?';
const PAUSE: &str = "▼";
const TICK_COLUMNS: u64 = 10;

/// The CPUs that fit above the threads.
fn cpus_shown(frame: &Frame, room: Room) -> usize {
    frame.timeline.cpus.len().min(room.height / 6)
}

/// The lines that are not threads' lanes, beneath the table.
pub fn brief_overhead(frame: &Frame, room: Room) -> usize {
    2 + cpus_shown(frame, room) + frame.pauses().take(1).count()
}

/// The timeline's lines. Beneath the table they show the rows of `brief`; otherwise they have the
/// screen, and say more.
pub fn lines(app: &mut App, room: Room, brief: Option<Range<usize>>) -> Vec<Line> {
    let App { frame, threads, viewport, scroll, .. } = app;
    let (frame, cpus) = (&*frame, &frame.timeline.cpus);
    if frame.snapshot.threads.first().is_some_and(|thread| thread.voluntary.is_none()) {
        return vec!["There is no timeline, since context switches cannot be seen.".into()];
    }
    let name_width = threads::name_width(threads, room.width);
    // Threads often share a name, and then only their tids tell the lanes apart.
    let mut names = HashSet::new();
    let are_distinct = threads.rows.iter().all(|row| names.insert(clip(&row.name, name_width)));
    let label_width = name_width + if are_distinct { 0 } else { 1 + threads::tid_width(frame) };
    let window = viewport.window(frame, room.width.saturating_sub(label_width + 1));
    let lane = |label: &str, style, cells: Vec<Span>| {
        let label = [Span::styled(pad(label, label_width), style), " ".into()];
        label.into_iter().chain(with_cursor(cells, window)).collect::<Line>()
    };
    let cpu_lane = |(cpu, history): &(u16, Lane)| {
        lane(&format!("cpu {cpu}"), BOLD, cpu_cells(history, frame, window))
    };

    let mut lines = vec![legend(window, room.width), lane("", PLAIN, ruler(window))];
    if brief.is_none() && viewport.lists_cpus {
        lines.extend(cpus[scroll.page(cpus.len(), room.less(2).height)].iter().map(cpu_lane));
        return lines;
    }
    lines.extend(cpus[..cpus_shown(frame, room)].iter().map(cpu_lane));
    if frame.pauses().next().is_some() {
        lines.push(lane("pauses", BOLD, pause_cells(frame, window)));
    }
    if brief.is_none() {
        for (label, mode) in [("queued", Mode::Runnable), ("on locks", Mode::Contending)] {
            lines.push(lane(label, BOLD, thread_count_cells(mode, frame, window)));
        }
    }
    let has_readout = brief.is_none();
    let shown = brief.unwrap_or_else(|| {
        threads.scroll.list(threads.rows.len(), room.less(lines.len() + 1).height)
    });
    for index in shown {
        let row = &threads.rows[index];
        let style = if index == threads.scroll.index { INVERSE } else { PLAIN };
        let mut label = pad(&row.name, name_width);
        if !are_distinct && !row.is_group {
            label += &format!(" {}", row.first(frame).tid);
        }
        lines.push(lane(&label, style, thread_cells(&row.members, frame, window)));
    }
    if has_readout && let Some(row) = threads.selected() {
        lines.push(readout(row, frame, window));
    }
    lines
}

fn glyph(symbol: char, mode: Mode) -> Span {
    Span::styled(symbol.to_string(), style_of(mode))
}

fn legend(window: Window, room: usize) -> Line {
    let meanings = [
        ("▂▅█", Mode::Running, "running"),
        (&RUNNABLE.to_string(), Mode::Runnable, "runnable"),
        (&CONTENDING.to_string(), Mode::Contending, "on a lock"),
        (&BLOCKED.to_string(), Mode::Blocked, "blocked"),
    ]
    .map(|(symbol, mode, word)| {
        vec![Span::styled(symbol.to_owned(), style_of(mode)), format!(" {word}").into()]
    });
    let scale = vec![
        Span::styled("── ", FAINT),
        Span::styled(format!("{} a column", duration(window.step)), BOLD),
    ];
    let mut line = as_many_as_fit(std::iter::once(scale).chain(meanings), room);
    line.push_span(Span::styled(
        format!(" {}", "─".repeat(room.saturating_sub(line.width()))),
        FAINT,
    ));
    line
}

fn ruler(window: Window) -> Vec<Span> {
    let mut cells = vec![Span::raw(" "); window.columns];
    let (tick, mut free_from) = (window.step * TICK_COLUMNS, 0);
    for column in 0..window.columns {
        let ts = window.span(column).start;
        let label = format!("╷{}", moment(ts, tick));
        if ts.is_multiple_of(tick)
            && column >= free_from
            && column + width(&label) <= window.columns
        {
            free_from = column + width(&label) + 1;
            for (cell, letter) in cells[column..].iter_mut().zip(label.chars()) {
                *cell = Span::styled(letter.to_string(), FAINT);
            }
        }
    }
    cells
}

/// A mark on each stop-the-world pause, which may be far shorter than a column.
fn pause_cells(frame: &Frame, window: Window) -> Vec<Span> {
    let cell = |span: Range<Nanos>| {
        let is_hit =
            frame.pauses().any(|(pause, _)| pause.start < span.end && pause.end > span.start);
        Span::styled(if is_hit { PAUSE } else { " " }, ALARM)
    };
    spans(frame, window).map(cell).collect()
}

fn with_cursor(mut cells: Vec<Span>, window: Window) -> Vec<Span> {
    if let Some(cell) = window.cursor.and_then(|ts| cells.get_mut(window.column_of(ts)?)) {
        *cell = Span::styled("│", BOLD);
    }
    cells
}

/// The columns up to the present, the last of which is cut short.
fn spans(frame: &Frame, window: Window) -> impl Iterator<Item = Range<Nanos>> {
    let edge = frame.timeline.edge;
    let spans = (0..window.columns).map(move |column| window.span(column));
    spans.take_while(move |span| span.start < edge).map(move |span| span.start..span.end.min(edge))
}

fn shares(members: &[usize], frame: &Frame, spans: &[Range<Nanos>]) -> Vec<Shares> {
    let mut sums = vec![Shares::default(); spans.len()];
    for &index in members {
        frame.timeline.threads[index].add_shares(spans, &mut sums);
    }
    sums
}

pub fn thread_cells(members: &[usize], frame: &Frame, window: Window) -> Vec<Span> {
    let cell = |(span, shares): (&Range<Nanos>, Shares)| {
        let [running, runnable, contending, _] = shares;
        let known = shares.into_iter().fold(0, u64::saturating_add);
        // Waiting hides running only where it is the larger part, and a good part of the column.
        let is_held_up = runnable.max(contending) > running.max(known / 4);
        let is_alive = |&index: &usize| {
            let thread = &frame.snapshot.threads[index];
            thread.began_ns <= span.start && thread.ended_ns.is_none_or(|ended| ended >= span.end)
        };
        // A moment that is known says nothing of a column that is otherwise lost.
        if known <= (span.end - span.start) / 16 && members.iter().any(is_alive) {
            glyph(NOT_KNOWN, Mode::Blocked)
        } else if is_held_up && contending > runnable {
            glyph(CONTENDING, Mode::Contending)
        } else if is_held_up {
            glyph(RUNNABLE, Mode::Runnable)
        } else if running > 0 {
            glyph(bar(running, known), Mode::Running)
        } else if known > 0 {
            glyph(BLOCKED, Mode::Blocked)
        } else {
            " ".into()
        }
    };
    let spans: Vec<_> = spans(frame, window).collect();
    spans.iter().zip(shares(members, frame, &spans)).map(cell).collect()
}

/// How busy traced threads kept a CPU. A turn that is wide enough has its thread's name on it.
fn cpu_cells(lane: &Lane, frame: &Frame, window: Window) -> Vec<Span> {
    const NARROWEST_NAME: usize = 5;
    let mut cells: Vec<Span> = Vec::new();
    let mut turns = Vec::new();
    for span in spans(frame, window) {
        let busy = lane.shares(&span)[Mode::Running as usize];
        cells.push(glyph(bar(busy, span.end - span.start), Mode::Running));
        let turn = lane.stretch(span.start, frame.timeline.edge);
        turns.push(
            turn.filter(|turn| turn.mode == Some(Mode::Running) && turn.span.end >= span.end),
        );
    }
    let mut column = 0;
    for run in turns.chunk_by(|a, b| a == b) {
        let turn = run[0].as_ref().filter(|_| run.len() >= NARROWEST_NAME);
        let thread =
            turn.and_then(|turn| {
                frame.snapshot.threads.iter().rfind(|thread| {
                    thread.tid == turn.partner && thread.began_ns <= turn.span.start
                })
            });
        if let Some(name) = thread.and_then(|thread| thread.name.as_ref()) {
            // Names such as worker-1 and worker-2 differ at the end, so cut the start. A cell has
            // room only for a narrow character.
            let name = clip_start(name, run.len());
            for (cell, letter) in cells[column..].iter_mut().zip(name.chars()) {
                let letter = if letter.width() == Some(1) { letter } else { NOT_KNOWN };
                *cell = Span::styled(letter.to_string(), style_of(Mode::Running).reversed());
            }
        }
        column += run.len();
    }
    cells
}

/// The mean number of threads in `mode`.
fn thread_count_cells(mode: Mode, frame: &Frame, window: Window) -> Vec<Span> {
    let cell = |span: Range<Nanos>| {
        let mean = frame.timeline.all_threads.shares(&span)[mode as usize] as f64
            / (span.end - span.start) as f64;
        let digit = char::from_digit(mean.round() as u32, 10).unwrap_or('+');
        glyph(if digit == '0' { ' ' } else { digit }, mode)
    };
    spans(frame, window).map(cell).collect()
}

fn word_for(mode: Mode) -> &'static str {
    match mode {
        Mode::Running => "running",
        Mode::Runnable => "runnable",
        Mode::Contending => "on a lock",
        Mode::Blocked => "blocked",
    }
}

/// The selected row at the cursor: its one state if that fills the column or begins there, else the mixture.
fn readout(row: &Row, frame: &Frame, window: Window) -> Line {
    let Some((ts, column)) = window.cursor.and_then(|ts| Some((ts, window.column_of(ts)?))) else {
        return Line::default();
    };
    let (span, lane) = (window.span(column), &frame.timeline.threads[row.members[0]]);
    let stretch = lane.stretch(ts, frame.timeline.edge).filter(|stretch| {
        let fills = stretch.span.start <= span.start && stretch.span.end >= span.end;
        row.members.len() == 1 && (fills || stretch.span.start == ts)
    });
    let what = match stretch.and_then(|stretch| Some((stretch.mode?, stretch))) {
        Some((mode, stretch)) => {
            let is_on_cpu = mode == Mode::Running && stretch.partner != u32::from(u16::MAX);
            let place =
                if is_on_cpu { format!(" on cpu {}", stretch.partner) } else { String::new() };
            format!(
                "{}{place} for {}",
                word_for(mode),
                duration(stretch.span.end - stretch.span.start)
            )
        }
        None => {
            let shares = shares(&row.members, frame, std::slice::from_ref(&span))[0];
            let parts = Mode::ALL.into_iter().zip(shares).filter(|&(_, time)| time > 0);
            let parts: Vec<_> = parts
                .map(|(mode, time)| format!("{} {}", word_for(mode), duration(time)))
                .collect();
            let blur = if ts < lane.exact_since { " (averaged)" } else { "" };
            if parts.is_empty() { "not seen".into() } else { parts.join(", ") + blur }
        }
    };
    let pause = frame.pauses().find(|(pause, _)| pause.contains(&ts));
    let pause = pause.map(|(pause, name)| {
        format!("; {name} stops the world for {}", duration(pause.end - pause.start))
    });
    let time = moment(ts, window.step.min(1000));
    Line::from(vec![
        Span::styled(format!("{time} {}: ", row.name), BOLD),
        what.into(),
        pause.unwrap_or_default().into(),
    ])
}
