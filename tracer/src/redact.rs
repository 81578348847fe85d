//! Takes a program's data out of its trace, so that the trace can be shown to anyone.
//!
//! Captured memory is kept only where the table of calls knows it for a path, an address or a struct
//! of the kernel's. So whatever a later release learns to capture is left out until it is known to
//! be safe. Raw stacks need no care, since they go no further than the symbolizer.

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_ebpf::capture::descriptor_key;
use tracer_ebpf::plan::{Plan, Shape, Step};

use crate::record::{Fact, Record, Sink, SnippetBuf, Snippets, Sysno, Tid};
use crate::syscall::{Capture, futex, nr};

pub const WHAT_IS_LEFT: &str = "buffers, the arguments of commands, the environment and the messages of panics are taken out. \
    What is left: the paths of files and programs, the addresses of sockets, the names of threads, functions, variables and cgroups, \
    ids, sizes, addresses in memory, the kernel's release, and times";

#[derive(Default)]
pub struct Redactor {
    /// The arguments of the call that each thread is in.
    calls: FxHashMap<Tid, [u64; 6]>,
    harmless: FxHashMap<Sysno, Vec<Step>>,
}

pub struct Redacting<'a> {
    redactor: &'a mut Redactor,
    sink: &'a mut dyn Sink,
}

impl Redactor {
    pub fn before<'a>(&'a mut self, sink: &'a mut dyn Sink) -> Redacting<'a> {
        Redacting { redactor: self, sink }
    }

    fn keep(&mut self, nr: Sysno, args: [u64; 6], memory: Snippets<'_>) -> SnippetBuf {
        let steps = self.harmless.entry(nr).or_insert_with(|| harmless_steps(nr));
        let arg = |index: u8| args.get(usize::from(index)).copied();
        let mut kept = SnippetBuf::default();
        for (key, bytes) in memory.iter() {
            // Bytes around a futex word are the data that its lock guards.
            let is_futex_word = futex::is_futex_call(nr) && key == args[0];
            let is_from = |step: &Step| {
                arg(step.arg) == Some(key)
                    || (step.shape == Shape::Socklen && arg(step.count_arg) == Some(key))
            };
            if key >= descriptor_key(0) || (steps.iter().any(is_from) && !is_futex_word) {
                kept.push(key, bytes);
            }
        }
        kept
    }
}

/// `-s` bounds exactly what is a program's own data, so these are the steps that it does not change.
fn harmless_steps(nr: Sysno) -> Vec<Step> {
    // An option may be a key, and `uname` has the name of the machine.
    if matches!(nr, nr::SETSOCKOPT | nr::GETSOCKOPT | nr::UNAME) {
        return Vec::new();
    }
    let steps = |string_limit| {
        let capture = Capture { string_limit, ..Capture::default() };
        let Plan { entry, entry_steps, exit, exit_steps, .. } = capture.plan(nr);
        [&entry[..entry_steps.into()], &exit[..exit_steps.into()]].concat()
    };
    let (short, long) = (steps(1), steps(2));
    let is_data = |step: &Step| {
        !long.contains(step)
            || !matches!(
                step.shape,
                Shape::Fixed
                    | Shape::String
                    | Shape::Array
                    | Shape::Bits
                    | Shape::Socklen
                    | Shape::Descriptor
            )
    };
    // An argument that is data in one form of a call is kept in none.
    let is_harmless = |step: &&Step| {
        let copies_it = |other: &&Step| {
            other.arg == step.arg
                && other.shape != Shape::Stack
                && other.address_field.get().is_none()
        };
        step.address_field.get().is_none() && !short.iter().filter(copies_it).any(is_data)
    };
    short.iter().filter(is_harmless).filter(|step| step.shape != Shape::Stack).copied().collect()
}

impl Sink for Redacting<'_> {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let redactor = &mut *self.redactor;
        let kept;
        let mut fact = record.fact.clone();
        match &mut fact {
            Fact::Begin(session) => {
                session.command.truncate(1);
                session.is_redacted = true;
            }
            Fact::Described(description) => description.argv.truncate(1),
            Fact::Enter { nr, args, memory, .. } => {
                redactor.calls.insert(record.tid, *args);
                kept = redactor.keep(*nr, *args, *memory);
                *memory = kept.view();
            }
            Fact::Exit { nr, memory, .. } => {
                let args = redactor.calls.remove(&record.tid).unwrap_or_default();
                kept = redactor.keep(*nr, args, *memory);
                *memory = kept.view();
            }
            Fact::Found(thread) => thread.memory.clear(),
            Fact::ActivitySummary(activity) => {
                if let Some(call) = &mut activity.call {
                    call.memory.clear();
                }
            }
            Fact::End { .. } => {
                redactor.calls.remove(&record.tid);
            }
            // No source of ours passes these on, but a recording could hold them.
            Fact::StackCopy(_)
            | Fact::SavedRegisters(_)
            | Fact::RawSample { .. }
            | Fact::AsleepIn { .. }
            | Fact::Listed { .. } => return Ok(()),
            _ => {}
        }
        self.sink.record(&Record { fact, ..*record })
    }
}
