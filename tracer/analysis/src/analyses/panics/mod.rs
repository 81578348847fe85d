//! Panics, whether or not they are caught.
//!
//! A panic makes no call of its own, but its hook writes a message. The stack of that write tells a
//! panic from a program that only passes on what another has printed. A light trace has a probe on the hook instead.

pub mod panic;
#[cfg(test)]
mod tests;

use tracer_record::code_names::plain_path;
use tracer_record::escape::Escaped;
use tracer_record::{TaskId, Tid};
use tracer_syscall::nr;

use crate::analyses::prelude::*;
use crate::model::snapshot::Culprit;

/// This is more than a report has findings of one kind, so it knows when to say that some are left out.
const MAX_PLACES: usize = 256;
const LONGEST_TEXT: usize = 1024;
/// A hook may write many times, with a pause while it reads debug information for a backtrace.
const ONE_HOOK: Nanos = 2_000_000_000;

#[derive(Clone, Debug, Default)]
pub struct ProcessPanics {
    /// The first panic at each place in the code.
    pub places: Vec<Panic>,
    /// The process has written what may be a panic's message, and it would take symbols to tell.
    pub has_unproven: bool,
}

#[derive(Clone, Debug)]
pub struct Panic {
    pub ts: Nanos,
    pub tid: Tid,
    pub thread: Option<String>,
    /// The async task that has panicked, with its title.
    pub task: Option<(TaskId, String)>,
    pub count: u64,
    pub culprit: Option<Culprit>,
    pub location: Option<String>,
    pub message: Option<String>,
    /// It has ended a test, whose harness decides whether the test was meant to end so.
    pub ends_a_test: bool,
}

#[derive(Default)]
pub struct Panics {
    /// The first at each place in the code.
    processes: SecondaryMap<ProcessKey, Vec<Place>>,
    /// The processes in which code without names has written what may be a panic's message.
    unproven: SecondaryMap<ProcessKey, ()>,
    in_hook: SecondaryMap<ThreadKey, InHook>,
    /// The place whose message the thread is still writing, piece by piece.
    unfinished: SecondaryMap<ThreadKey, usize>,
}

/// When a thread was last seen in a hook.
#[derive(Clone, Copy)]
struct InHook {
    ts: Nanos,
    /// A hook may make other calls before it writes its message.
    has_written: bool,
}

/// How a panic has shown.
#[derive(Clone, Copy)]
enum Sign<'a> {
    /// The beginning of std's message.
    Message(&'a [u8]),
    /// A probe on the hook, with the panic's file and line or an empty text.
    Probe(&'a str),
    /// A stack that is somewhere in the hook.
    InHook,
}

struct Place {
    site: Option<u64>,
    text: Vec<u8>,
    first: Panic,
}

/// What std prints: `thread 'main' (7) panicked at src/main.rs:2:5:`, and then the message.
#[derive(Debug, Default, PartialEq)]
struct Announcement<'a> {
    thread: Option<&'a str>,
    /// Older releases leave it out.
    tid: Option<Tid>,
    location: Option<&'a str>,
    message: Option<&'a str>,
}

impl<'a> Announcement<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim_start_matches('\n').strip_prefix("thread '")?;
        let Some((who, rest)) = text.split_once(" panicked at ") else {
            return Some(Self::default());
        };
        let (thread, tid) = who.rsplit_once('\'')?;
        let (location, message) = rest.split_once(":\n").unzip();
        Some(Self {
            thread: Some(thread),
            tid: tid.trim_matches([' ', '(', ')']).parse().ok(),
            location,
            message: message.map(str::trim_end).filter(|message| !message.is_empty()),
        })
    }
}

/// Whether a panic with this stack will reach libtest's harness, as far as nothing is seen to catch it first.
fn ends_a_test(stack: &Backtrace) -> bool {
    let mut paths = stack.frames.iter().map(|frame| plain_path(frame.path()));
    let is_harness = |path: &str| {
        path == "test::__rust_begin_short_backtrace" || path.starts_with("test::run_test")
    };
    let catches = |path: &str| {
        ["catch_unwind", "__rust_try", "do_call"]
            .contains(&path.rsplit("::").next().unwrap_or_default())
            || path.starts_with("tokio::runtime::task::")
    };
    paths.find(|path| is_harness(path) || catches(path)).is_some_and(|path| is_harness(&path))
}

impl Panics {
    fn wrote_to_stderr(&mut self, cx: &Context<'_>, thread: &Thread, entry: &Entry<'_>) {
        let (bytes, stack) = (entry.memory.from(entry.args[1]).unwrap_or_default(), entry.stack);
        let text = String::from_utf8_lossy(bytes);
        let is_in_hook = stack.is_some_and(|stack| stack.panic_hook().is_some());
        // Without symbols, the proof is that the message has the id of the thread that writes it.
        let namespace = cx.core.processes.namespace(&thread.process);
        let is_its_own = |tid| namespace.translate(tid) == Some(thread.tid());
        match (Announcement::parse(&text), stack) {
            (Some(said), _) if is_in_hook || said.tid.is_some_and(is_its_own) => {
                self.began(cx.ts, thread, stack, Sign::Message(bytes))
            }
            (_, Some(stack)) if is_in_hook && bytes.is_empty() => {
                self.seen_in_hook(cx.ts, thread, stack)
            }
            // With neither symbols nor an id, it may as well be a message that is only passed on.
            (Some(said), _)
                if said.tid.is_none() && stack.is_none_or(|stack| stack.lacks_names()) =>
            {
                self.unproven.insert(thread.process.key, ());
            }
            _ => self.wrote(thread, bytes, entry.args[2]),
        }
    }

    fn began(&mut self, ts: Nanos, thread: &Thread, stack: Option<&Rc<Backtrace>>, sign: Sign<'_>) {
        let (text, location) = match sign {
            Sign::Message(text) => (text, None),
            Sign::Probe(place) => (&[][..], Some(place).filter(|it| !it.is_empty())),
            Sign::InHook => (&[][..], None),
        };
        let has_written = !matches!(sign, Sign::InHook);
        let before = self.in_hook.insert(thread.key, InHook { ts, has_written });
        let is_counted = before
            .is_some_and(|before| !before.has_written && ts.saturating_sub(before.ts) <= ONE_HOOK);
        self.unfinished.remove(thread.key);
        // The hook may be the program's own, and is not what has panicked.
        let stack = stack.map(|stack| {
            Backtrace::new(stack.frames[stack.panic_hook().unwrap_or(0)..].to_vec(), stack.is_cut)
        });
        let site = stack.as_ref().and_then(Backtrace::site_place_hash);
        let ends_a_test = thread.task_id().is_none() && stack.as_ref().is_some_and(ends_a_test);

        let places = &mut self.processes[thread.process.key];
        let index = places
            .iter()
            .position(|place| (place.site, place.first.ends_a_test) == (site, ends_a_test))
            .unwrap_or(places.len());
        if text == b"thread '" && places.get(index).is_none_or(|place| place.text.is_empty()) {
            self.unfinished.insert(thread.key, index);
        }
        if let Some(place) = places.get_mut(index) {
            place.first.count += u64::from(!is_counted);
            if place.text.is_empty() && place.first.tid == thread.tid() {
                place.text = text.into();
            }
            return;
        }
        if places.len() == MAX_PLACES {
            return;
        }
        // The probe does not read the task, and the thread may have left the one that was last seen.
        let task = thread.task().filter(|_| !matches!(sign, Sign::Probe(_)));
        let first = Panic {
            ts,
            tid: thread.tid(),
            thread: thread.name().map(|name| name.to_string()),
            task: task.as_ref().map(|task| (task.id, task.to_string())),
            count: 1,
            culprit: stack
                .filter(|stack| stack.has_own_code())
                .and_then(|stack| stack.culprit(1, 1)),
            location: location.map(|it| Escaped(it.as_bytes()).to_string()),
            message: None,
            ends_a_test,
        };

        places.push(Place { site, text: text.into(), first });
    }

    /// A sample has found the thread in a hook, which may be the program's own.
    fn seen_in_hook(&mut self, ts: Nanos, thread: &Thread, stack: &Rc<Backtrace>) {
        match self.in_hook.get_mut(thread.key) {
            Some(last) if ts.saturating_sub(last.ts) <= ONE_HOOK => last.ts = ts,
            _ => self.began(ts, thread, Some(stack), Sign::InHook),
        }
    }

    /// Older releases of std write the message in pieces. `piece` may be only the start of `length` bytes.
    fn wrote(&mut self, thread: &Thread, piece: &[u8], length: u64) {
        let Some(&index) = self.unfinished.get(thread.key) else { return };
        let Some(Place { text, .. }) = self.processes[thread.process.key].get_mut(index) else {
            return;
        };
        text.extend(piece);
        if (piece.len() as u64) < length {
            text.extend(b"...");
        }
        if text.len() > LONGEST_TEXT || text.iter().filter(|&&byte| byte == b'\n').count() >= 2 {
            self.unfinished.remove(thread.key);
        }
    }
}

impl Observer for Panics {
    fn process_began(&mut self, _: &mut Context<'_>, process: &Process, _: Option<&Process>) {
        self.processes.insert(process.key, Vec::new());
    }

    fn thread_gone(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.in_hook.remove(thread.key);
        self.unfinished.remove(thread.key);
    }

    fn process_gone(&mut self, _: &mut Context<'_>, process: &Process) {
        self.processes.remove(process.key);
        self.unproven.remove(process.key);
    }

    fn totals_restarted(&mut self, _: &mut Context<'_>) {
        self.unfinished.clear();
        self.unproven.clear();
        self.processes.values_mut().for_each(Vec::clear);
    }

    #[inline]
    fn call_entered(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, entry: &Entry<'_>) {
        let is_to_stderr = entry.nr == nr::WRITE && entry.args[0] as i32 == libc::STDERR_FILENO;
        if is_to_stderr && cx.core.visibility.call_boundaries {
            self.wrote_to_stderr(cx, thread, entry);
        }
    }

    fn recorded(&mut self, cx: &mut Context<'_>, record: &Record<'_>) {
        if let Fact::Panicked { place } = record.fact
            && let Some(thread) = cx.core.threads.get(record.tid)
        {
            let stack = cx.core.stacks.pending().filter(|&(owner, _)| owner == record.tid);
            let stack = stack.and_then(|(_, id)| cx.core.stacks.get(id));
            self.began(cx.ts, thread, stack.as_ref(), Sign::Probe(place));
        }
    }

    fn sampled(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        stack: &Rc<Backtrace>,
        _: Sample,
    ) {
        if cx.core.wants.totals() && stack.panic_hook().is_some() {
            self.seen_in_hook(cx.ts, thread, stack);
        }
    }
}

impl Analysis for Panics {
    type Process = ProcessPanics;
    type Report = ();

    fn describe_process(&self, _: &Core, process: &Process, _: Nanos) -> ProcessPanics {
        let escaped = |text: &str| Escaped(text.as_bytes()).to_string();
        let describe = |Place { text, first, .. }: &Place| {
            let text = String::from_utf8_lossy(text);
            let said = Announcement::parse(&text).unwrap_or_default();
            Panic {
                // The kernel's name for it is cut to 15 bytes.
                thread: said
                    .thread
                    .filter(|&name| name != "<unnamed>")
                    .map(escaped)
                    .or(first.thread.clone()),
                location: said.location.map(escaped).or(first.location.clone()),
                message: said.message.map(escaped),
                ..first.clone()
            }
        };
        ProcessPanics {
            places: self.processes[process.key].iter().map(describe).collect(),
            has_unproven: self.unproven.contains_key(process.key),
        }
    }
}
