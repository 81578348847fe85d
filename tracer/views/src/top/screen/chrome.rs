//! What is around every screen: the header, warnings, tabs, and the line of keys.

use clap::ValueEnum;
use ratatui::style::Style;
use tracer_analysis::findings::Finding;
use tracer_analysis::model::snapshot::ThreadState;
use tracer_record::units::Count;

use super::Room;
use super::text::*;
use crate::top::feed::Frame;
use crate::top::state::{Overlay, Tab};
use crate::top::{App, Grouping, Origin, SECOND, Stage};

const TENTH: u64 = SECOND / 10;
/// On a narrow screen, a tab that is not shown has this many letters.
const MIN_TAB_LETTERS: usize = 4;

pub fn header(app: &App, room: Room) -> Vec<Line> {
    let (frame, stage) = (&app.frame, stage(app));
    let command = pad(&command(frame), room.width.saturating_sub(width(&stage.content) + 1));
    let mut lines = vec![
        Line::from(vec![Span::styled(command, BOLD), " ".into(), stage]),
        as_many_as_fit(totals(frame), room.width),
        tabs(app, room.width),
    ];
    let warnings = frame.snapshot.warnings.iter().map(|warning| (("warning: ", ALARM), warning));
    let finding = frame.current_findings().next().filter(|_| app.tab != Tab::Findings);
    let notes = warnings.chain(finding.map(|finding| (lead(finding), &finding.message)));
    let most_notes = (room.height / 8).max(1);
    for ((lead, style), note) in notes.take(most_notes) {
        let note = clip(note, room.width.saturating_sub(lead.len()));
        lines.push(Line::from(vec![Span::styled(lead, style), note.into()]));
    }
    lines
}

pub fn plain_header(frame: &Frame) -> Vec<Line> {
    let snapshot = &frame.snapshot;
    let scope = if frame.is_final { "whole trace of " } else { "" };
    let time = vec![format!("{scope}{}", moment(frame.now, TENTH / 10)).into()];
    let parts = [time, vec![command(frame).into()]].into_iter().chain(totals(frame));
    let warnings = snapshot.warnings.iter().map(|warning| format!("warning: {warning}"));
    let findings =
        frame.current_findings().map(|finding| format!("{}{}", lead(finding).0, finding.message));
    let notes = warnings.chain(findings).map(Line::from);
    std::iter::once(as_many_as_fit(parts, usize::MAX)).chain(notes).collect()
}

fn lead(finding: &Finding) -> (&'static str, Style) {
    if finding.is_fault() { ("finding: ", ALARM) } else { ("note: ", FAINT) }
}

fn command(frame: &Frame) -> String {
    let mut words = frame.snapshot.command.iter().map(String::as_str);
    let program = words.next().and_then(|path| path.rsplit('/').next());
    program.into_iter().chain(words).collect::<Vec<_>>().join(" ")
}

fn stage(app: &App) -> Span {
    let controls = *app.link.controls();
    let mut time = moment(app.frame.now, TENTH);
    let word = match &app.stage {
        Stage::Over(how) if app.frame.is_final => how.clone(),
        Stage::Seeking => "seeking".into(),
        Stage::Playing { position, percent } => {
            // In slow motion the clock needs more digits to be seen to move.
            time = moment(*position, TENTH >> (-controls.speed).max(0));
            if let Some(percent) = percent {
                time += &format!(" ({percent}%)");
            }
            let speed = match controls.speed {
                ..0 => format!("1/{}", 1 << -controls.speed),
                _ => (1 << controls.speed).to_string(),
            };
            format!("{} at {speed}x", if controls.paused { "PAUSED" } else { "playing" })
        }
        _ if controls.paused => "PAUSED".into(),
        &Stage::Behind(lag) => format!("{} behind", duration(lag)),
        _ => "live".into(),
    };
    let backend = app.frame.snapshot.backend.unwrap_or_default();
    let is_still = controls.paused || app.frame.is_final;
    Span::styled(format!(" {backend}  {time}  {word} "), if is_still { INVERSE } else { PLAIN })
}

/// The header's totals. Loss comes first, so that no width hides it.
fn totals(frame: &Frame) -> Vec<Vec<Span>> {
    let snapshot = &frame.snapshot;
    let lost = Span::styled(
        format!("{} lost", snapshot.lost),
        if snapshot.lost > 0 { ALARM } else { PLAIN },
    );
    let rate = or_unknown(frame.events_per_second.map(|rate| figure(rate as f64)));
    let all: u64 = snapshot.groups.iter().map(|group| group.threads).sum();
    let live: u64 = snapshot.groups.iter().map(|group| group.live).sum();
    let states = [
        (ThreadState::Running, "running"),
        (ThreadState::Runnable, "runnable"),
        (ThreadState::Blocked, "blocked"),
        (ThreadState::Stopped, "stopped"),
        (ThreadState::Unknown, "unknown"),
    ]
    .map(|(state, word)| {
        (snapshot.threads.iter().filter(|thread| thread.state == state).count() as u64, word)
    });
    let counts = states.into_iter().chain([(all - live, "ended")]).filter(|&(count, _)| count > 0);
    let mut parts = vec![
        vec![lost],
        vec![format!("{rate} events/s").into()],
        vec![Span::styled(format!("{}:", Count(all, "thread")), BOLD)],
    ];
    parts.extend(counts.map(|(count, word)| vec![format!("{count} {word}").into()]));
    parts
}

fn tabs(app: &App, room: usize) -> Line {
    let line = |margin: &str, letters: usize| -> Line {
        let tab = |tab: Tab| {
            let count = match tab {
                Tab::Findings => app.frame.current_findings().count(),
                Tab::Output => app.link.pane().len(),
                _ => 0,
            };
            let count = if count > 0 { format!(" ({count})") } else { String::new() };
            let (style, letters) =
                if tab == app.tab { (INVERSE.bold(), usize::MAX) } else { (PLAIN, letters) };
            let name: String = format!("{tab:?}").chars().take(letters).collect();
            Span::styled(format!("{margin}{} {name}{count} ", tab as usize + 1), style)
        };
        Tab::ALL.into_iter().map(tab).collect()
    };
    let roomy = [line(" ", usize::MAX), line("", usize::MAX)];
    roomy.into_iter().find(|line| line.width() <= room).unwrap_or_else(|| line("", MIN_TAB_LETTERS))
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

pub fn footer(app: &App, room: usize) -> Line {
    let (threads, arrangement) = (&app.threads, &app.threads.arrangement);
    if let Some(notice) = &app.notice {
        return Line::styled(pad(notice, room), INVERSE);
    }
    let mut keys: Vec<(&str, String)> = Vec::new();
    let mut offer = |key, meaning: &str| keys.push((key, meaning.into()));
    if threads.is_typing {
        offer("filter by name, tid or wait:", &format!("{}▏", arrangement.filter));
        offer("Enter", "keep");
        offer("Esc", "clear");
    } else {
        let is_program_ours =
            app.origin == Origin::Launched && !matches!(app.stage, Stage::Over(_));
        offer("?", "keys");
        offer("q", if is_program_ours { "end program" } else { "quit" });
        let is_paused = app.link.controls().paused;
        if !app.frame.is_final {
            offer("Space", if is_paused { "resume" } else { "pause" });
        }
        if app.origin == Origin::Recording {
            offer("[ ]", "seek");
        }
        match (app.overlay, app.tab) {
            (Some(Overlay::Help | Overlay::Detail(_)), _) => {
                offer("Esc", "back");
                offer("↑↓", "scroll");
            }
            (None, tab @ (Tab::Threads | Tab::Timeline)) => {
                if let Some(group) = &threads.within {
                    offer("Esc", &format!("leave {group}"));
                }
                if !arrangement.filter.is_empty() {
                    offer("/", &format!("only \"{}\"", arrangement.filter));
                }
                if tab == Tab::Timeline {
                    offer("+-", "zoom");
                    offer("←→", "move");
                    offer(", .", "by switch");
                    offer("c", if app.viewport.lists_cpus { "threads" } else { "CPUs" });
                }
                offer("s", &format!("sort: {}", name(arrangement.order)));
                offer(
                    "a",
                    if threads.shows_totals(&app.frame) { "span: all" } else { "span: 1 s" },
                );
                offer(
                    "g",
                    &match arrangement.grouping {
                        Grouping::None => "group".into(),
                        grouping => format!("group: {}", name(grouping)),
                    },
                );
                offer("Enter", "open");
                if arrangement.filter.is_empty() {
                    offer("/", "filter");
                }
            }
            (None, Tab::Tasks) => {
                offer("s", &format!("sort: {}", app.tasks.order.name()));
                offer("g", if app.tasks.is_grouped { "by task" } else { "by future" });
                offer("↑↓", "select");
            }
            _ => offer("↑↓", "scroll"),
        }
    }
    let part = |(key, meaning): (&str, String)| {
        vec![Span::styled(format!("{key} "), BOLD), meaning.into()]
    };
    as_many_as_fit(keys.into_iter().map(part), room)
}
