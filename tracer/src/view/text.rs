//! One line an event: the time, the thread, the call as strace writes it, and what it means.

use std::fmt::Write as _;
use std::io::Write;

use anyhow::Result;

use super::style::Ink;
use super::{CallStyle, Palette};
use crate::escape::Escaped;
use crate::model::{About, Backtrace, Call, Event, Phase, Site, Summary, View, What, Who};
use crate::record::{Access, Ending, FoundState, Name, Nanos, Session, SwitchReason, TaskStep};
use crate::syscall::{self, Decoded};
use crate::units::Count;

const SECOND: Nanos = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    #[default]
    SinceStart,
    SincePrevious,
    TimeOfDay {
        micros: bool,
    },
    Epoch,
}

#[derive(Clone, Copy, Debug)]
pub struct TextOptions {
    pub style: CallStyle,
    pub palette: Palette,
    pub clock: Clock,
    pub durations: bool,
    pub stacks: bool,
}

pub struct Text<W> {
    out: W,
    options: TextOptions,
    /// The wall clock at time zero, and its zone.
    origin: (Nanos, i32),
    previous: Option<Nanos>,
    line: String,
    note: String,
    decoded: Decoded,
    /// Most lines are of the same thread as the line before.
    label: (Option<(u32, Option<Name>)>, String),
}

impl<W: Write> Text<W> {
    pub fn new(out: W, options: TextOptions) -> Self {
        let (line, note, decoded, label) = Default::default();
        Self { out, options, origin: (0, 0), previous: None, line, note, decoded, label }
    }

    fn write_time(&mut self, ts: Nanos) {
        let previous = self.previous.replace(ts).unwrap_or(ts);
        let (clock, (started, zone)) = (self.options.clock, self.origin);
        let wall = started.saturating_add(ts);
        self.options.palette.write(&mut self.line, Ink::FAINT, |line| match clock {
            Clock::SinceStart => seconds(line, ts),
            Clock::SincePrevious => seconds(line, ts.saturating_sub(previous)),
            Clock::Epoch => seconds(line, wall),
            Clock::TimeOfDay { micros } => {
                let of_day = ((wall / SECOND) as i64 + i64::from(zone)).rem_euclid(86_400);
                let _ =
                    write!(line, "{:02}:{:02}:{:02}", of_day / 3600, of_day / 60 % 60, of_day % 60);
                if micros {
                    fraction(line, wall);
                }
            }
        });
        self.line.push(' ');
    }

    fn write_thread(&mut self, who: &Who) {
        let (key, label) = &mut self.label;
        let current = Some((who.tid, who.name()));
        if *key != current {
            *key = current;
            label.clear();
            self.options.palette.write(label, Ink::of_thread(who.thread.serial), |label| {
                label.push_str(&who.to_string())
            });
            label.push(' ');
        }
        self.line.push_str(label);
    }

    fn write_call(&mut self, call: &Call) {
        let Self { line, decoded, options, .. } = self;
        decoded.tasks.clear();
        decoded
            .tasks
            .extend(call.named_threads.iter().filter_map(|(id, who)| Some((*id, who.name()?))));
        decoded.fill(&call.raw(), options.style.for_decoder());
        let name = |line: &mut String| {
            options.palette.write(line, Ink::BOLD, |line| line.push_str(&syscall::name(call.nr)))
        };
        if call.phase == Phase::Resumed {
            line.push_str("<... ");
            name(line);
            line.extend([" resumed>", decoded.exit_text()]);
        } else {
            name(line);
            line.push('(');
            if call.phase == Phase::Unfinished {
                return line.extend([decoded.entry_text(), " <unfinished ...>"]);
            }
            line.push_str(decoded.arg_text());
        }
        line.extend([") = ", decoded.result()]);
        if let Some(duration) = call.duration().filter(|_| options.durations) {
            line.push_str(" <");
            seconds(line, duration);
            line.push('>');
        }
    }
}

impl<W: Write> View for Text<W> {
    fn event(&mut self, event: &Event) -> Result<()> {
        self.options.style.follow(event);
        match &event.what {
            What::Begin(session) => {
                self.origin = (session.started, session.utc_offset);
                if session.is_light {
                    writeln!(self.out, "# {}", Session::LIGHT)?;
                }
                return Ok(());
            }
            What::Finish(summary) if !summary.is_complete() => {}
            What::Window { .. }
            | What::Tick
            | What::Gauges(_)
            | What::Transition(_)
            | What::Finish(_) => return Ok(()),
            _ => {}
        }
        self.line.clear();
        self.write_time(event.ts);
        if let Some(who) = &event.who {
            self.write_thread(who);
        }
        let palette = self.options.palette;
        match &event.what {
            What::Call(call) => self.write_call(call),
            What::Signal { .. } | What::Lost { .. } | What::Finish(_) => {
                palette.write(&mut self.line, Ink::ALARM, |line| write_other(line, event))
            }
            _ => write_other(&mut self.line, event),
        }
        self.note.clear();
        event.write_note(&mut self.note);
        write_task_or_fiber(&mut self.note, event);
        if !self.note.is_empty() {
            palette.write(&mut self.line, Ink::of_role(event.role()), |line| {
                line.extend(["  # ", &self.note])
            });
        }
        self.line.push('\n');
        let is_first_half = !matches!(event.what, What::Call(Call { phase: Phase::Resumed, .. }));
        if let Some(backtrace) = &event.backtrace
            && self.options.stacks
            && is_first_half
        {
            write_stack(&mut self.line, backtrace);
        }
        Ok(self.out.write_all(self.line.as_bytes())?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }
}

pub fn write_task_or_fiber(note: &mut String, event: &Event) {
    let Some(who) = &event.who else { return };
    let comma = if note.is_empty() { "" } else { "; " };
    // Writing to a String cannot fail.
    let _ = match (who.task_id(), who.fiber) {
        _ if matches!(
            event.what,
            What::TaskStep { step: TaskStep::Poll | TaskStep::PollEnd, .. }
        ) =>
        {
            Ok(())
        }
        (Some(id), _) => write!(note, "{comma}task {id}"),
        (None, Some(stack)) => write!(note, "{comma}fiber {stack:#x}"),
        (None, None) => Ok(()),
    };
}

fn write_stack(lines: &mut String, backtrace: &Backtrace) {
    for frame in &backtrace.frames {
        let module = Escaped(frame.module.as_deref().unwrap_or_default().as_bytes());
        // Writing to a String cannot fail.
        let _ = writeln!(lines, " > {module}({}) [{:#x}]", Site(frame), frame.offset);
    }
    if backtrace.is_cut {
        lines.push_str(" > ... the outer callers could not be found\n");
    }
}

/// Every kind of event but a call, without its note.
pub fn write_other(line: &mut String, event: &Event) {
    // Writing to a String cannot fail.
    let _ = match (&event.what, &event.about) {
        (What::Spawn, About::Spawn(spawn)) => {
            write!(line, "{} {}", if spawn.is_thread() { "spawn" } else { "fork" }, spawn.child)
        }
        (What::Found(FoundState::Blocked), _) => line.write_str("found blocked"),
        (What::Found(_), _) => line.write_str("found running"),
        (What::Rename { .. }, _) => line.write_str("renamed"),
        (What::Exec { path }, _) => write!(line, "exec {}", Escaped(path)),
        (&What::End { status }, _) if libc::WIFSIGNALED(status) => {
            let core = if libc::WCOREDUMP(status) { " (core dumped)" } else { "" };
            write!(line, "+++ killed by {}{core} +++", syscall::signal_name(libc::WTERMSIG(status)))
        }
        (&What::End { status }, _) => {
            write!(line, "+++ exited with {} +++", libc::WEXITSTATUS(status))
        }
        (What::Released, _) => line.write_str("+++ gained privileges, and is no longer traced +++"),
        (What::SwitchOut { cpu, reason, .. }, _) => {
            write!(line, "sched_switch out cpu={cpu} {}", reason_name(*reason))
        }
        (What::SwitchIn { cpu, .. }, _) => write!(line, "sched_switch in cpu={cpu}"),
        (What::Wake { by: Some(by), .. }, _) => write!(line, "sched_wakeup by {by}"),
        (What::Wake { .. }, _) => line.write_str("sched_wakeup"),
        (What::Signal { info, .. }, _) => {
            line.extend(["--- ", &syscall::signal_name(info.signo()), " "]);
            syscall::write_siginfo(line, info);
            line.write_str(" ---")
        }
        (&What::Fault { addr, access, kind }, _) => {
            let _ = write!(line, "page_fault {addr:#x}");
            for word in
                [access.map(access_name), kind.map(|kind| kind.name())].into_iter().flatten()
            {
                line.extend([" ", word]);
            }
            Ok(())
        }
        (What::TaskStep { step, task, .. }, _) => write!(line, "{} {task}", step.name()),
        (&What::Lost { count }, _) => write!(line, "!!! lost {} !!!", Count(count, "event")),
        (&What::Finish(summary), _) => write!(line, "!!! {} !!!", incomplete(summary)),
        _ => Ok(()),
    };
}

/// What every text view says of a trace that is not complete.
pub fn incomplete(Summary { lost, ending }: Summary) -> String {
    let cut = if ending == Ending::Cut { ", and it is cut short or damaged" } else { "" };
    format!("the trace is incomplete: {} lost{cut}", Count(lost, "event"))
}

pub fn reason_name(reason: SwitchReason) -> &'static str {
    match reason {
        SwitchReason::Preempted => "preempted",
        SwitchReason::Blocked | SwitchReason::Uninterruptible => "blocked",
        SwitchReason::Exited => "exited",
        SwitchReason::Observed => "tracer",
    }
}

pub fn access_name(access: Access) -> &'static str {
    match access {
        Access::Read => "read",
        Access::Write => "write",
        Access::Execute => "execute",
    }
}

fn seconds(line: &mut String, time: Nanos) {
    line.push_str(itoa::Buffer::new().format(time / SECOND));
    fraction(line, time);
}

fn fraction(line: &mut String, time: Nanos) {
    // The leading 1 keeps the zeros.
    line.extend([".", &itoa::Buffer::new().format(1_000_000 + time % SECOND / 1000)[1..]]);
}
