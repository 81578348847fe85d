//! One page that needs nothing else: a timeline gathered from the events, and the final snapshot.

mod page;
mod row;
mod sheet;

use std::ops::Range;

use anyhow::Result;

use super::CallStyle;
use super::text::{write_other, write_task_or_fiber};
use super::timeline::{LaneId, Link, Painter, Piece};
use crate::model::{About, Call, Event, Queued, Rival, State, What};
use crate::record::Nanos;
use crate::syscall::{self, Decoded, Outcome};
use crate::units::Count;
use sheet::{LONGEST_TEXT, RowKind, Sheet, clip};

#[derive(Default)]
pub struct Html {
    style: CallStyle,
    decoded: Decoded,
    sheet: Sheet,
    span: Range<Nanos>,
}

impl Html {
    pub fn new(style: CallStyle) -> Self {
        Self { style, ..Self::default() }
    }
}

impl Painter for Html {
    fn paint(&mut self, piece: Piece<'_>) -> Result<()> {
        let Self { sheet, decoded, style, .. } = self;
        match piece {
            Piece::Begin(event) => style.follow(event),
            Piece::Thread { who, .. } => sheet.name(who),
            Piece::ThreadGone { who, .. } => sheet.end(who),
            Piece::State { who, span, state, .. } if !span.is_empty() => {
                sheet.add(Some((LaneId::of(who), RowKind::States)), span, state_kind(state), || {
                    state_text(state)
                })
            }
            Piece::Call { who, span, event, call } => {
                let began_earlier = call.was_found || call.entered < span.start;
                sheet.add(
                    Some((LaneId::of(who), RowKind::Calls)),
                    span,
                    call_kind(event, call),
                    || {
                        decoded.fill(&call.raw(), style.for_call(call.nr));
                        let mut args = decoded.arg_text().to_owned();
                        clip(&mut args, LONGEST_TEXT / 2);
                        let (name, result) = (syscall::name(call.nr), decoded.result());
                        let early = if began_earlier { " (began earlier)" } else { "" };
                        let text = with_note(format!("{name}({args}) = {result}{early}"), event);
                        match call.cause() {
                            Some(cause) => format!("{text}; because {cause}"),
                            None => text,
                        }
                    },
                )
            }
            Piece::Mark { who, event } => sheet.add(
                Some((LaneId::of(who), RowKind::Marks)),
                event.ts..event.ts,
                mark_kind(event),
                || {
                    let mut text = String::new();
                    write_other(&mut text, event);
                    clip(&mut text, LONGEST_TEXT / 2);
                    with_note(text, event)
                },
            ),
            Piece::Job { lane, pid, job, .. } => sheet.add_job(lane, pid, job),
            Piece::JobRunning { lane, span, on } => {
                sheet.add(Some((lane, RowKind::States)), span, RUNNING, || format!("on {on}"))
            }
            Piece::JobQueued { lane, span, link, by: (by, ts), .. } => {
                let verb = if link == Link::Spawn { "spawned" } else { "woken" };
                sheet.add_flow((LaneId::of(by), ts), (lane, span.end));
                sheet.add(Some((lane, RowKind::States)), span, RUNNABLE, || {
                    format!("{verb} by {by}")
                })
            }
            Piece::Lost { ts, count } => {
                sheet.add(None, ts..ts, 0, || format!("lost {}", Count(count, "event")))
            }
            Piece::Finish { span, .. } => {
                self.span = span;
                sheet.texts.drop_unused();
            }
            _ => {}
        }
        Ok(())
    }
}

/// A cell has one text, which holds both the event and its note. Neither can contain a newline, so
/// the page splits them there.
fn with_note(mut text: String, event: &Event) -> String {
    text.push('\n');
    let mut note = String::new();
    event.write_note(&mut note);
    write_task_or_fiber(&mut note, event);
    text.push_str(&note);
    text
}

fn state_text(state: &State) -> String {
    match state {
        State::Running { cpu: Some(cpu) } => format!("CPU {cpu}"),
        State::Runnable(Queued::Preempted { by: Some(Rival::Traced(thread)) }) => {
            format!("gave way to {thread}")
        }
        State::Runnable(Queued::Preempted { by: Some(Rival::Untraced(name)) }) => {
            format!("gave way to {name}, not traced")
        }
        State::Runnable(Queued::Woken { by: Some(by), .. }) => format!("woken by {by}"),
        State::Runnable(Queued::Woken { by: None, .. }) => {
            "woken by an interrupt or another task".into()
        }
        State::Sleeping(About::Wait(label)) => label.to_string(),
        &State::Sleeping(About::Call(nr)) => syscall::name(nr).into(),
        &State::Uninterruptible(About::Call(nr)) => {
            format!("{}, uninterruptible", syscall::name(nr))
        }
        State::Uninterruptible(_) => "uninterruptible".into(),
        _ => String::new(),
    }
}

// Each kind is an index into a list in `web/data.js`.

const RUNNING: u8 = 0;
const RUNNABLE: u8 = 1;

fn state_kind(state: &State) -> u8 {
    match state {
        State::Running { .. } => RUNNING,
        State::Runnable(_) => RUNNABLE,
        _ if state.is_contending() => 2,
        State::Stopped => 4,
        _ => 3,
    }
}

fn call_kind(event: &Event, call: &Call) -> u8 {
    match (&event.about, call.outcome()) {
        // A wait that times out or is not needed has not failed.
        (About::Wait(_) | About::Wake(_), _) => 0,
        (_, Some(Outcome::Error(_))) => 2,
        (About::Memory(..) | About::Spawn(_), _) => 1,
        _ => 0,
    }
}

fn mark_kind(event: &Event) -> u8 {
    match event.what {
        What::Fault { .. } => 0,
        What::Signal { .. } => 2,
        _ => 1,
    }
}
