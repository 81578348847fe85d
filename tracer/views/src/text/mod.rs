//! One line an event: the time, the thread, the call as strace writes it, and what it means.

mod events;
mod per_thread;
mod times;

use std::fmt::Write as _;
use std::io::Write;

use anyhow::Result;
pub use events::{
    access_name, incomplete, reason_name, ring_operation_name, write_other, write_task_or_fiber,
};
pub use per_thread::PerThread;
use rustc_hash::FxHashSet;
use times::Stamper;
pub use times::{Clock, Precision, Times};
use tracer_analysis::model::{About, Call, Event, Phase, View, What, Who};
use tracer_record::{Name, Tid};
use tracer_syscall::{self as syscall, Decoded, Dumps};

use super::style::Ink;
use super::{CallStyle, Palette};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Annotated,
    /// strace's own lines and no others, which begin with a thread's id if `always_ids`, and
    /// otherwise while several threads are shown. New ones are shown if it `follows`.
    Strace { always_ids: bool, follows: bool },
}

#[derive(Clone, Debug, Default)]
pub struct TextOptions {
    pub dialect: Dialect,
    pub style: CallStyle,
    pub palette: Palette,
    pub times: Times,
    pub stacks: bool,
    pub numbers: bool,
    pub callers: bool,
    /// Results begin no further left than this.
    pub result_column: usize,
    pub dumps: Dumps,
}

pub struct Text<W> {
    out: W,
    options: TextOptions,
    stamper: Stamper,
    line: String,
    note: String,
    decoded: Decoded,
    /// The last line's thread with its label, since most lines are of the same thread as the one
    /// before.
    label: (Option<(Tid, Option<Name>)>, String),
    /// The threads that are shown and have not ended. Only strace's lines need them.
    live_threads: FxHashSet<Tid>,
    /// Under `-n`, strace repeats a call's number on the signal or the exit that follows.
    last_number: u32,
    /// strace leaves a call's line open while it waits. This is whose, and how long it is so far.
    open_line: Option<(Tid, usize)>,
}

impl<W: Write> Text<W> {
    pub fn new(out: W, options: TextOptions) -> Self {
        let (stamper, line, note, decoded, label) = Default::default();
        Self {
            out,
            options,
            stamper,
            line,
            note,
            decoded,
            label,
            live_threads: FxHashSet::default(),
            last_number: 0,
            open_line: None,
        }
    }

    fn is_annotated(&self) -> bool {
        self.options.dialect == Dialect::Annotated
    }

    fn has_line(&self, what: &What) -> bool {
        match what {
            What::Call(_)
            | What::Signal { .. }
            | What::End { .. }
            | What::Released
            | What::Lost { .. } => true,
            What::Finish(summary) => !summary.is_complete(),
            What::Begin(_)
            | What::Window { .. }
            | What::Tick
            | What::Gauges(_)
            | What::Transition(_) => false,
            _ => self.is_annotated(),
        }
    }

    fn note_threads(&mut self, event: &Event) {
        let Dialect::Strace { follows, .. } = self.options.dialect else { return };
        match (&event.what, &event.about, &event.who) {
            (What::Spawn, About::Spawn(spawn), Some(parent)) if follows => {
                self.live_threads.extend([parent.tid, spawn.child.tid]);
            }
            (
                What::Call(_) | What::Found(_) | What::Signal { .. } | What::End { .. },
                _,
                Some(who),
            ) => {
                self.live_threads.insert(who.tid);
            }
            _ => {}
        }
    }

    fn write_prefix(&mut self, event: &Event) {
        if let (Dialect::Strace { always_ids, .. }, Some(who)) = (self.options.dialect, &event.who)
        {
            self.write_id(who, always_ids);
        }
        let TextOptions { times, palette, .. } = self.options;
        if times.clock.is_some() || times.since_previous.is_some() {
            let width = if self.is_annotated() { 0 } else { 6 };
            palette.write(&mut self.line, Ink::FAINT, |line| {
                self.stamper.write(line, event.ts, times, width)
            });
            self.line.push(' ');
        }
        if let Some(who) = event.who.as_ref().filter(|_| self.is_annotated()) {
            self.write_thread(who);
        }
        let call = if let What::Call(call) = &event.what { Some(call) } else { None };
        // Writing to a String cannot fail.
        if self.options.numbers {
            if let Some(number) =
                call.and_then(|it| (self.options.style.platform.abi.number)(it.nr))
            {
                self.last_number = number;
            }
            if call.is_some() || !self.is_annotated() {
                let _ = write!(self.line, "[{:4}] ", self.last_number);
            }
        }
        if self.options.callers && (call.is_some() || !self.is_annotated()) {
            let _ = match call.and_then(|call| call.entry.view().caller()) {
                Some(ip) => write!(self.line, "[{ip:016x}] "),
                None => self.line.write_str("[????????????????] "),
            };
        }
    }

    fn write_id(&mut self, who: &Who, always_ids: bool) {
        let mut id = who.tid.to_string();
        if let Some(name) = who.name().filter(|_| self.options.style.names_tasks) {
            syscall::write_task_name(&mut id, name.as_bytes());
        }
        // Writing to a String cannot fail.
        if always_ids {
            let _ = write!(self.line, "{id:<5} ");
        } else if self.live_threads.len() > 1 {
            let _ = write!(self.line, "[pid {id:>5}] ");
        }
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

    /// `written` is the length of its line so far, if that was left open.
    fn write_call(&mut self, call: &Call, written: Option<usize>) {
        let is_annotated = self.is_annotated();
        let Self { line, decoded, options, .. } = self;
        decoded.tasks.clear();
        decoded
            .tasks
            .extend(call.named_threads.iter().filter_map(|(id, who)| Some((*id, who.name()?))));
        decoded.fill(&call.raw(), options.style.for_call(call.nr));
        let name = |line: &mut String| {
            options.palette.write(line, Ink::BOLD, |line| line.push_str(&syscall::name(call.nr)))
        };
        if call.phase != Phase::Resumed {
            name(line);
            line.extend(["(", decoded.entry_text()]);
        } else if written.is_none() {
            line.push_str("<... ");
            name(line);
            line.push_str(" resumed>");
        }
        if call.phase == Phase::Unfinished {
            return line.push_str(if is_annotated { UNFINISHED } else { "" });
        }
        let has_no_outputs =
            !is_annotated && call.exit.is_none() && !decoded.exit_text().is_empty();
        line.extend([if has_no_outputs { UNFINISHED } else { decoded.exit_text() }, ") "]);
        if options.result_column > 0 {
            let width = written.unwrap_or(0) + Palette::width_of(line);
            line.extend(std::iter::repeat_n(' ', options.result_column.saturating_sub(width)));
        }
        line.extend(["= ", decoded.result()]);
        if let Some((duration, precision)) = call.duration().zip(options.times.durations) {
            line.push_str(" <");
            times::write_seconds(line, duration, precision);
            line.push('>');
        }
    }

    fn write_note(&mut self, event: &Event) {
        self.note.clear();
        event.write_note(&mut self.note);
        write_task_or_fiber(&mut self.note, event);
        if !self.note.is_empty() {
            self.options.palette.write(&mut self.line, Ink::of_role(event.role()), |line| {
                line.extend(["  # ", &self.note])
            });
        }
    }

    /// The lines that follow an event's own.
    fn write_appendix(&mut self, event: &Event) {
        let call = if let What::Call(call) = &event.what { Some(call) } else { None };
        if let Some(call) = call.filter(|call| call.exit.is_some()) {
            self.options.dumps.write(&mut self.line, &call.raw());
        }
        // The stack goes with the first line of a call that is ended.
        let has_had_it =
            self.is_annotated() && call.is_some_and(|call| call.phase == Phase::Resumed);
        if let Some(backtrace) =
            event.backtrace.as_ref().filter(|_| self.options.stacks && !has_had_it)
        {
            events::write_stack(&mut self.line, backtrace);
        }
    }

    /// Ends the line that was left open, unless `event` goes on with it. Then returns its length.
    fn take_open_line(&mut self, event: &Event) -> Result<Option<usize>> {
        let Some((tid, written)) = self.open_line.take() else { return Ok(None) };
        let is_resumed = matches!(event.what, What::Call(Call { phase: Phase::Resumed, .. }));
        if is_resumed && event.who.as_ref().is_some_and(|who| who.tid == tid) {
            return Ok(Some(written));
        }
        writeln!(self.out, "{UNFINISHED}")?;
        Ok(None)
    }
}

const UNFINISHED: &str = " <unfinished ...>";

impl<W: Write> View for Text<W> {
    fn event(&mut self, event: &Event) -> Result<()> {
        self.options.style.follow(event);
        if let What::Begin(session) = &event.what {
            self.stamper.begin(session);
            if let Some((_, note)) = session.abridgement() {
                writeln!(self.out, "# {note}")?;
            }
        }
        self.note_threads(event);
        if !self.has_line(&event.what) {
            return Ok(());
        }
        self.line.clear();
        let written = self.take_open_line(event)?;
        if written.is_none() {
            self.write_prefix(event);
        }
        if let (What::End { .. }, Some(who)) = (&event.what, &event.who) {
            self.live_threads.remove(&who.tid);
        }
        let (palette, style) = (self.options.palette, self.options.style.for_any());
        let write_other = |line: &mut String| events::write_other_as(line, event, style);
        match &event.what {
            What::Call(call) => self.write_call(call, written),
            What::Signal { .. } | What::Lost { .. } | What::Finish(_) => {
                palette.write(&mut self.line, Ink::ALARM, write_other)
            }
            _ => write_other(&mut self.line),
        }
        if self.is_annotated() {
            self.write_note(event);
        } else if let What::Call(Call { phase: Phase::Unfinished, .. }) = event.what {
            self.open_line = event.who.as_ref().map(|who| (who.tid, Palette::width_of(&self.line)));
            return Ok(self.out.write_all(self.line.as_bytes())?);
        }
        self.line.push('\n');
        self.write_appendix(event);
        Ok(self.out.write_all(self.line.as_bytes())?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }
}
