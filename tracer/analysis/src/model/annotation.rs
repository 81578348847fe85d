//! An event's annotation: its role, and a few words on what it means.

use std::fmt::{self, Write};
use std::ops::Range;

use tracer_record::units::{Count, Span};
use tracer_record::{SwitchReason, TaskStep};
use tracer_syscall::{self as syscall, Outcome};

use super::about::About;
use super::event::{Event, What};
use super::locks::label::Evidence;
use super::memory::note;
use super::memory::region::Operation;
use super::role::Role;
use super::state::Rival;
use super::thread::Thread;

impl Event {
    pub fn role(&self) -> Option<Role> {
        match &self.about {
            About::Memory(_, place) => Some(place.role()),
            About::Wait(label) | About::Wake(label) => Some(label.role),
            About::Spawn(spawn) => spawn.stack.as_ref().map(|stack| stack.role()),
            About::Call(_) | About::Nothing => None,
        }
    }

    /// The extent of the memory that has [`Self::role`].
    pub fn region(&self) -> Option<Range<u64>> {
        match &self.about {
            About::Memory(_, place) => Some(place.extent()),
            About::Spawn(spawn) => spawn.stack.as_ref().map(|stack| stack.usable()),
            _ => None,
        }
    }

    /// The thread whose stack, arena or end this is about.
    pub fn owner(&self) -> Option<&Thread> {
        match &self.about {
            About::Memory(_, place) => place.region().owner.as_deref(),
            About::Wait(label) | About::Wake(label) => label.target.as_deref(),
            About::Spawn(spawn) => Some(&spawn.child.thread),
            About::Call(_) | About::Nothing => None,
        }
    }

    /// Appends the note, which may be empty. Any text of the program's in it is escaped.
    pub fn write_note(&self, out: &mut String) {
        // Writing to a String cannot fail.
        let _ = self.note(out);
    }

    fn note(&self, out: &mut String) -> fmt::Result {
        match (&self.what, &self.about) {
            (What::Spawn, About::Spawn(spawn)) => spawn.describe_stack(out),
            (What::Call(_), About::Spawn(spawn)) => spawn.describe_call(out),
            (What::Signal { .. }, about) => self.signal_note(about, out),
            (What::Fault { .. }, About::Memory(_, place)) => write!(out, "{place}"),
            (What::SwitchOut { reason: SwitchReason::Observed, .. }, _) => {
                out.write_str("stopped by the tracer")
            }
            (What::SwitchOut { next: Some(Rival::Traced(thread)), .. }, _) => {
                write!(out, "gives way to {thread}")
            }
            (What::SwitchOut { next: Some(Rival::Untraced(name)), .. }, _) => {
                write!(out, "gives way to {name}, not traced")
            }
            (What::SwitchIn { waited: Some(waited), .. }, _) => {
                write!(out, "after {} in the run queue", Span(*waited))
            }
            (&What::TaskStep { step, took, .. }, _) => match (step, took) {
                (TaskStep::Poll, Some(waited)) => {
                    write!(out, "after {} in the runtime's queue", Span(waited))
                }
                (_, Some(length)) => write!(out, "took {}", Span(length)),
                (_, None) => match self.backtrace.as_ref().and_then(|stack| stack.site()) {
                    Some(site) => write!(out, "in {site}"),
                    None => Ok(()),
                },
            },
            (What::Ring(operation), _) if !operation.is_submission => {
                write!(out, "took {}", Span(operation.took))
            }
            (What::Call(call), _) if call.tampering.signal != 0 => {
                write!(out, "{} injected", syscall::signal_name(call.tampering.signal.into()))
            }
            (What::Rename { from: Some(name) }, _) => write!(out, "was {name}"),
            (_, About::Memory(operation, place)) => note::describe(*operation, place, out),
            (_, About::Wait(label)) => write!(out, "{label}"),
            (What::Call(call), About::Wake(label)) if label.evidence != Evidence::None => {
                label.write_name(out)?;
                match call.outcome() {
                    Some(Outcome::Value(0)) => out.write_str(", nobody to wake"),
                    Some(Outcome::Value(woken)) => {
                        write!(out, ", wakes {}", Count(woken as u64, "thread"))
                    }
                    _ => Ok(()),
                }
            }
            (What::SwitchOut { reason: SwitchReason::Uninterruptible, .. }, About::Call(nr)) => {
                write!(out, "in {}, uninterruptible", syscall::name(*nr))
            }
            (What::SwitchOut { reason: SwitchReason::Uninterruptible, .. }, _) => {
                out.write_str("uninterruptible")
            }
            (_, About::Call(nr)) => write!(out, "in {}", syscall::name(*nr)),
            _ => Ok(()),
        }
    }

    fn signal_note(&self, about: &About, out: &mut String) -> fmt::Result {
        let What::Signal { by, ignored, .. } = &self.what else { return Ok(()) };
        let start = out.len();
        if let About::Memory(Operation::Mention, place) = about {
            write!(out, "{} {place}", if place.role() == Role::Guard { "hit the" } else { "in" })?;
        } else if let Some(by) = by {
            write!(out, "from {}", by.thread)?;
        }
        let comma = |out: &String| if out.len() > start { ", " } else { "" };
        if let Some(site) = self.backtrace.as_ref().and_then(|backtrace| backtrace.site()) {
            write!(out, "{}in {site}", comma(out))?;
        }
        if *ignored {
            write!(out, "{}ignored", comma(out))?;
        }
        Ok(())
    }
}
