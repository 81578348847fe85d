//! JSON Lines: one object an event. `docs/formats.md` lists the fields.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use tracer_analysis::model::snapshot::{Addr, Extent};
use tracer_analysis::model::{About, Call, Event, Phase, Rival, Site, View, What};
use tracer_record::escape::Escaped;
use tracer_record::{FoundState, RingOperation, Session, SwitchReason, Tampering, TaskStep};
use tracer_syscall::{self as syscall, Decoded, Outcome};

use super::CallStyle;
use super::text::{access_name, reason_name, ring_operation_name};

/// The version of this format. Fields may be added without a new one.
const VERSION: u32 = 1;

pub struct Jsonl<W> {
    out: W,
    style: CallStyle,
    stacks: bool,
    has_header_and_footer: bool,
    /// The number of lines between the header and the footer, other than those of type `lost`.
    events: Option<u64>,
    object: Object,
    note: String,
    decoded: Decoded,
}

#[derive(Default)]
struct Object(Vec<u8>);

impl Object {
    fn begin(&mut self, kind: &str) -> &mut Self {
        self.0.clear();
        self.0.extend_from_slice(br#"{"type":"#);
        self.value(kind)
    }

    fn value(&mut self, value: impl Serialize) -> &mut Self {
        // Neither a Vec nor any of our types can fail.
        let _ = serde_json::to_writer(&mut self.0, &value);
        self
    }

    fn put(&mut self, key: &str, value: impl Serialize) -> &mut Self {
        for part in [b",\"", key.as_bytes(), b"\":"] {
            self.0.extend_from_slice(part);
        }
        self.value(value)
    }

    /// What is not known is left out.
    fn maybe(&mut self, key: &str, value: Option<impl Serialize>) -> &mut Self {
        if let Some(value) = value { self.put(key, value) } else { self }
    }

    fn end(&mut self) -> &[u8] {
        self.0.extend_from_slice(b"}\n");
        &self.0
    }
}

/// Serializes as its `Display`.
struct Shown<T>(T);

impl<T: std::fmt::Display> Serialize for Shown<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

struct Args<'a>(&'a Decoded);

impl Serialize for Args<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.args())
    }
}

impl<W: Write> Jsonl<W> {
    pub fn new(out: W, style: CallStyle, stacks: bool) -> Self {
        Self {
            out,
            style,
            stacks,
            has_header_and_footer: true,
            events: None,
            object: Object::default(),
            note: String::new(),
            decoded: Decoded::default(),
        }
    }

    /// Writes only events and losses: neither the header nor the footer.
    pub fn without_header(self) -> Self {
        Self { has_header_and_footer: false, events: Some(0), ..self }
    }

    pub fn output(&mut self) -> &mut W {
        &mut self.out
    }

    /// `session` is missing if damage took it.
    fn write_header(&mut self, session: Option<&Session>) -> std::io::Result<()> {
        let command = session.map(|session| {
            session.command.iter().map(|arg| Escaped(arg).to_string()).collect::<Vec<_>>()
        });
        let object = self.object.begin("header").put("version", VERSION);
        object
            .put("backend", session.map(|session| session.backend.name()))
            .put("command", command);
        object
            .maybe("started", session.map(|session| session.started))
            .maybe("kernel", session.map(|session| &session.kernel))
            .maybe("arch", session.map(|session| &session.machine.arch))
            .maybe("light", session.and_then(|session| session.is_light.then_some(true)));
        self.events = Some(0);
        self.out.write_all(object.end())
    }

    /// Fills in the fields of a thread's event, or returns `None` if it gets no line.
    fn describe(&mut self, event: &Event) -> Option<()> {
        // A call is written as of its entry, however long it has taken.
        let who = match &event.what {
            What::Call(Call { caller: Some(caller), .. }) => caller,
            _ => event.who.as_ref()?,
        };
        let (kind, ts) = match &event.what {
            What::Call(Call { phase: Phase::Unfinished, .. }) => return None,
            What::Call(call) => ("syscall", call.entered),
            what => (kind_of(what)?, event.ts),
        };
        let object =
            self.object.begin(kind).put("ts", ts).put("pid", who.thread.pid).put("tid", who.tid);
        object.put("thread", who.name().map(Shown));
        object.maybe("task", who.task_id()).maybe("fiber", who.fiber.map(Addr));
        match (&event.what, &event.about) {
            (What::Call(call), _) => {
                self.decoded.fill(&call.raw(), self.style.for_call(call.nr));
                object.put("name", syscall::name(call.nr)).put("args", Args(&self.decoded));
                match call.outcome() {
                    Some(Outcome::Value(value)) => object.put("ret", value),
                    Some(Outcome::Error(errno)) => {
                        object.put("ret", -1).put("errno", syscall::errno_name(errno))
                    }
                    Some(Outcome::Restart(code)) => {
                        object.put("restart", syscall::errno_name(code))
                    }
                    None => object,
                }
                .maybe("dur", call.duration())
                .maybe("ip", call.entry.view().caller().map(Addr));
                let Tampering { is_injected, is_delayed, signal } = call.tampering;
                object
                    .maybe("injected", is_injected.then_some(true))
                    .maybe("delayed", is_delayed.then_some(true))
                    .maybe(
                        "injected_signal",
                        (signal != 0).then(|| syscall::signal_name(signal.into())),
                    )
            }
            (What::Ring(operation), _) => describe_ring_operation(object, operation),
            (What::Spawn, About::Spawn(spawn)) => object
                .put("child", spawn.child.tid)
                .put("child_pid", spawn.child.thread.pid)
                .put("child_name", spawn.child.name().map(Shown))
                .maybe("stack", spawn.stack.as_ref().map(|stack| Extent::from(stack.usable())))
                .maybe(
                    "guard",
                    spawn.stack.as_ref().and_then(|stack| stack.guard.clone()).map(Extent::from),
                )
                .maybe("reused", spawn.reused()),
            (What::Found(state), _) => object.put("blocked", *state == FoundState::Blocked),
            (What::Rename { .. }, _) => object.put("name", who.name().map(Shown)),
            (What::Exec { path }, _) => object.put("path", Shown(Escaped(path))),
            (&What::End { status }, _) if libc::WIFSIGNALED(status) => {
                object.put("signal", syscall::signal_name(libc::WTERMSIG(status)))
            }
            (&What::End { status }, _) => object.put("status", libc::WEXITSTATUS(status)),
            (What::SwitchOut { cpu, reason, next }, _) => {
                let next =
                    if let Some(Rival::Traced(thread)) = next { Some(thread.tid()) } else { None };
                object
                    .put("dir", "out")
                    .put("cpu", cpu)
                    .put("reason", reason_name(*reason))
                    .maybe(
                        "uninterruptible",
                        (*reason == SwitchReason::Uninterruptible).then_some(true),
                    )
                    .maybe("by", next)
            }
            (What::SwitchIn { cpu, waited }, _) => {
                object.put("dir", "in").put("cpu", cpu).maybe("waited", *waited)
            }
            (What::Wake { by, .. }, _) => object.maybe("by", by.as_ref().map(|by| by.tid)),
            (What::Signal { info, by, .. }, _) => object
                .put("name", syscall::signal_name(info.signo()))
                .put("code", syscall::signal_code_name(info))
                .maybe("addr", info.fault_addr().map(Addr))
                .maybe("by", by.as_ref().map(|by| by.tid)),
            (&What::Fault { addr, access, kind }, _) => object
                .put("addr", Addr(addr))
                .maybe("access", access.map(access_name))
                .maybe("kind", kind.map(|kind| kind.name())),
            (What::TaskStep { step, task, took }, _) => object
                .put("step", step.name())
                .put("target", task.id)
                .maybe("future", task.future().map(|future| &future.name))
                .maybe(if *step == TaskStep::Poll { "waited" } else { "dur" }, *took)
                .maybe(
                    "site",
                    event.backtrace.as_ref().and_then(|stack| stack.site()).map(Site::in_full),
                ),
            _ => object,
        };
        self.note.clear();
        event.write_note(&mut self.note);
        object
            .maybe("role", event.role())
            .maybe("region", event.region().map(Extent::from))
            .maybe("owner", event.owner().map(|owner| owner.tid()));
        if !self.note.is_empty() {
            object.put("note", &self.note);
        }
        if let Some(backtrace) = event.backtrace.as_ref().filter(|_| self.stacks) {
            let frames: Vec<_> =
                backtrace.frames.iter().map(|frame| Site(frame).in_full()).collect();
            object
                .put("backtrace", frames)
                .maybe("backtrace_cut", backtrace.is_cut.then_some(true));
        }
        Some(())
    }
}

fn describe_ring_operation<'a>(
    object: &'a mut Object,
    operation: &RingOperation,
) -> &'a mut Object {
    let &RingOperation { fd, is_registered, result, took, user_data, is_submission, .. } =
        operation;
    object
        .put("step", if is_submission { "submit" } else { "complete" })
        .put("name", ring_operation_name(operation))
        .maybe(if is_registered { "registered_file" } else { "fd" }, (fd >= 0).then_some(fd))
        .put("user_data", Addr(user_data));
    match syscall::outcome(result.into()) {
        _ if is_submission => object,
        Outcome::Value(value) => object.put("ret", value).put("dur", took),
        Outcome::Error(errno) | Outcome::Restart(errno) => {
            object.put("ret", -1).put("errno", syscall::errno_name(errno)).put("dur", took)
        }
    }
}

fn kind_of(what: &What) -> Option<&'static str> {
    Some(match what {
        What::Ring(_) => "io_uring",
        What::Spawn => "spawn",
        What::Found(_) => "found",
        What::Rename { .. } => "rename",
        What::Exec { .. } => "exec",
        What::End { .. } => "exit",
        What::Released => "released",
        What::SwitchOut { .. } | What::SwitchIn { .. } => "switch",
        What::Wake { .. } => "wake",
        What::Signal { .. } => "signal",
        What::Fault { .. } => "fault",
        What::TaskStep { .. } => "task",
        _ => return None,
    })
}

impl<W: Write> View for Jsonl<W> {
    fn event(&mut self, event: &Event) -> Result<()> {
        self.style.follow(event);
        if self.events.is_none() {
            self.write_header(if let What::Begin(session) = &event.what {
                Some(session)
            } else {
                None
            })?;
        }
        match event.what {
            What::Lost { count } => {
                _ = self.object.begin("lost").put("ts", event.ts).put("count", count)
            }
            What::Finish(summary) if self.has_header_and_footer => {
                self.object
                    .begin("footer")
                    .put("events", self.events)
                    .put("lost", summary.lost)
                    .put("complete", summary.is_complete());
            }
            _ if self.describe(event).is_some() => {
                self.events = self.events.map(|events| events + 1)
            }
            _ => return Ok(()),
        }
        Ok(self.out.write_all(self.object.end())?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }
}
