//! One page that needs nothing else: a timeline gathered from the events, and the final snapshot.
//!
//! The page's content security policy forbids every request. These bounds keep it, and the exporter's
//! memory, small. The page says when it has reached one.
//!
//! | Bound | Past it |
//! |---|---|
//! | 500,000 calls and states, or 24 MiB of their text | Neighbours within a resolution merge, and that doubles as needed. Counts and times stay exact |
//! | 12,000 threads | The ended ones with the fewest events make room. If too few have ended, the new one is left out |
//! | 2,000 tasks and fibers, 50,000 arrows from a wake to its poll | The rest is left out |
//! | 120,000 samples | Those of one stack that lie close together are added up |
//! | 320 bytes for a call, 200 for an argument, 160 for a note | The middle is cut out |
//! | 15 functions, 40 futures, 100 locks, 2,000 processes, 12 address spaces of 5,000 regions | The rest is left out |

mod arrows;
mod counters;
mod detail;
mod page;
mod row;
mod samples;
mod sheet;
mod stacks;
mod summary;
mod worst;

use std::ops::Range;

use anyhow::Result;
use counters::Counters;
use detail::{Detail, clip};
use samples::Samples;
use sheet::{RowKind, Sheet};
use stacks::Stacks;
pub use summary::Outline;
use tracer_analysis::model::{About, Call, Event, Queued, Rival, Role, State, What, Who};
use tracer_record::Nanos;
use tracer_record::units::Count;
use tracer_syscall::{self as syscall, Decoded, Outcome};

use super::CallStyle;
use super::text::{write_other, write_task_or_fiber};
use super::timeline::{LaneId, Link, Painter, Piece};

/// The most bytes of one argument, so that a long one does not crowd out the others.
const LONGEST_ARGUMENT: usize = 200;

#[derive(Default)]
pub struct Html {
    style: CallStyle,
    decoded: Decoded,
    sheet: Sheet,
    stacks: Stacks,
    samples: Samples,
    counters: Counters,
    span: Range<Nanos>,
}

impl Html {
    pub fn new(style: CallStyle) -> Self {
        Self { style, ..Self::default() }
    }

    fn add_call(&mut self, who: &Who, span: Range<Nanos>, event: &Event, call: &Call) {
        let Self { sheet, decoded, style, stacks, .. } = self;
        // A thread with nothing to do is kept waiting by nobody.
        if let (About::Wait(label), Some((other, part))) =
            (&event.about, call.kept_waiting_by(&span))
            && (label.role.is_contention() || label.role == Role::Join)
            && LaneId::of(other) != LaneId::of(who)
        {
            sheet.add_wait(LaneId::of(who), LaneId::of(other), part);
        }
        let began_earlier = call.was_found || call.entered < span.start;
        sheet.add(Some((LaneId::of(who), RowKind::Calls)), span, call_kind(event, call), || {
            decoded.fill(&call.raw(), style.for_call(call.nr));
            let mut args: Vec<_> = decoded.args().map(String::from).collect();
            args.iter_mut().for_each(|arg| clip(arg, LONGEST_ARGUMENT));
            let (name, args, result) = (syscall::name(call.nr), args.join(", "), decoded.result());
            let early = if began_earlier { " (began earlier)" } else { "" };
            let mut detail = detail(format!("{name}({args}) = {result}{early}"), event, stacks);
            if let Some(cause) = call.cause() {
                let joint = if detail.note.is_empty() { "" } else { "; " };
                detail.note += &format!("{joint}because {cause}");
            }
            detail
        });
    }
}

impl Painter for Html {
    fn paint(&mut self, piece: Piece<'_>) -> Result<()> {
        let Self { sheet, style, stacks, samples, counters, .. } = self;
        match piece {
            Piece::Begin(event) => style.follow(event),
            Piece::Thread { who, .. } => sheet.name(who),
            Piece::ThreadGone { who, .. } => sheet.end(who),
            Piece::State { who, span, state, .. } if !span.is_empty() => {
                let row = Some((LaneId::of(who), RowKind::States));
                sheet.add(row, span, state_kind(state), || state_text(state).into())
            }
            Piece::Call { who, span, event, call } => self.add_call(who, span, event, call),
            Piece::Mark { who, event } => {
                let row = Some((LaneId::of(who), RowKind::Marks));
                sheet.add(row, event.ts..event.ts, mark_kind(event), || {
                    let mut text = String::new();
                    write_other(&mut text, event);
                    detail(text, event, stacks)
                })
            }
            Piece::Sample { who, ts, stack, spent } => {
                samples.add(who, ts, spent, || stacks.of_sample(stack, spent.activity))
            }
            Piece::Job { lane, pid, job, .. } => sheet.add_job(lane, pid, job),
            Piece::JobRunning { lane, span, on } => {
                sheet
                    .add(Some((lane, RowKind::States)), span, RUNNING, || format!("on {on}").into())
            }
            Piece::JobQueued { lane, span, link, by: (by, ts), .. } => {
                let verb = if link == Link::Spawn { "spawned" } else { "woken" };
                sheet.add_flow((LaneId::of(by), ts), (lane, span.end));
                sheet.add(Some((lane, RowKind::States)), span, RUNNABLE, || {
                    format!("{verb} by {by}").into()
                })
            }
            Piece::Gauges { pid, ts, gauges } => counters.update(pid, ts, gauges),
            Piece::ProcessGone { pid, ts } => counters.end(pid, ts),
            Piece::Lost { ts, count } => {
                sheet.add(None, ts..ts, 0, || format!("lost {}", Count(count, "event")).into())
            }
            Piece::Finish { span, .. } => {
                counters.finish(span.end);
                sheet.details.drop_unused();
                self.span = span;
            }
            Piece::State { .. } | Piece::Link { .. } => {}
        }
        Ok(())
    }
}

fn detail(text: String, event: &Event, stacks: &mut Stacks) -> Detail {
    let mut note = String::new();
    event.write_note(&mut note);
    write_task_or_fiber(&mut note, event);
    Detail { text, note, stack: event.backtrace.as_ref().and_then(|stack| stacks.of_call(stack)) }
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
