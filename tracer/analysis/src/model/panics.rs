//! Panics, whether or not they are caught.
//!
//! A panic makes no call of its own, but its hook writes a message. The stack of that write tells a
//! panic from a program that only passes on what another has printed.

use std::rc::Rc;

use slotmap::SecondaryMap;
use tracer_record::code_names::plain_path;
use tracer_record::escape::Escaped;
use tracer_record::{Nanos, Tid};

use super::backtrace::Backtrace;
use super::part::Part;
use super::snapshot::{Panic, ProcessSnapshot};
use super::thread::{Process, ProcessKey, Thread, ThreadKey};

/// This is more than a report has findings of one kind, so it knows when to say that some are left out.
const MAX_PLACES: usize = 256;
const LONGEST_TEXT: usize = 1024;
/// A hook may write many times, with a pause while it reads debug information for a backtrace.
const ONE_HOOK: Nanos = 2_000_000_000;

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

struct Place {
    site: Option<u64>,
    text: Vec<u8>,
    first: Panic,
}

/// What std prints: `thread 'main' (7) panicked at src/main.rs:2:5:`, and then the message.
#[derive(Debug, Default, PartialEq)]
pub struct Announcement<'a> {
    thread: Option<&'a str>,
    /// Older releases leave it out.
    pub tid: Option<Tid>,
    location: Option<&'a str>,
    message: Option<&'a str>,
}

impl<'a> Announcement<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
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

pub fn is_in_hook(stack: &Backtrace) -> bool {
    hook_in(stack).is_some()
}

fn hook_in(stack: &Backtrace) -> Option<usize> {
    stack.frames.iter().position(|frame| {
        frame.function.as_ref().is_some_and(|name| name.ends_with("panic_with_hook"))
    })
}

/// Whether a panic with this stack will reach libtest's harness, as far as nothing is seen to catch it first.
fn ends_a_test(stack: &Backtrace) -> bool {
    let mut paths =
        stack.frames.iter().filter_map(|frame| Some(plain_path(frame.function.as_deref()?)));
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
    /// `text` is the beginning of its message, if that is std's and was captured.
    pub fn began(
        &mut self,
        ts: Nanos,
        thread: &Thread,
        stack: Option<&Rc<Backtrace>>,
        text: &[u8],
    ) {
        let before = self.in_hook.insert(thread.key, InHook { ts, has_written: !text.is_empty() });
        let is_counted = before
            .is_some_and(|before| !before.has_written && ts.saturating_sub(before.ts) <= ONE_HOOK);
        self.unfinished.remove(thread.key);
        // The hook may be the program's own, and is not what has panicked.
        let stack = stack.map(|stack| {
            Backtrace::new(stack.frames[hook_in(stack).unwrap_or(0)..].to_vec(), stack.is_cut)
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
        let task = thread.task();
        let first = Panic {
            ts,
            tid: thread.tid(),
            thread: thread.name().map(|name| name.to_string()),
            task: task.as_ref().map(|task| (task.id, task.to_string())),
            count: 1,
            culprit: stack
                .filter(|stack| stack.has_own_code())
                .and_then(|stack| stack.culprit(1, 1)),
            location: None,
            message: None,
            ends_a_test,
        };

        places.push(Place { site, text: text.into(), first });
    }

    /// A sample has found the thread in a hook, which may be the program's own.
    pub fn seen_in_hook(&mut self, ts: Nanos, thread: &Thread, stack: &Rc<Backtrace>) {
        match self.in_hook.get_mut(thread.key) {
            Some(last) if ts.saturating_sub(last.ts) <= ONE_HOOK => last.ts = ts,
            _ => self.began(ts, thread, Some(stack), b""),
        }
    }

    /// Without symbols, a message that lacks its thread's id may as well be one that is only passed on.
    pub fn may_have_begun(&mut self, thread: &Thread) {
        self.unproven.insert(thread.process.key, ());
    }

    /// Older releases of std write the message in pieces. `piece` may be only the start of `length` bytes.
    pub fn wrote(&mut self, thread: &Thread, piece: &[u8], length: u64) {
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

impl Part for Panics {
    fn process_began(&mut self, process: &Process, _: Nanos) {
        self.processes.insert(process.key, Vec::new());
    }

    fn thread_gone(&mut self, thread: &Thread) {
        self.in_hook.remove(thread.key);
        self.unfinished.remove(thread.key);
    }

    fn process_gone(&mut self, process: &Process) {
        self.processes.remove(process.key);
        self.unproven.remove(process.key);
    }

    fn restart_totals(&mut self, _: Nanos) {
        self.unfinished.clear();
        self.unproven.clear();
        for places in self.processes.values_mut() {
            places.clear();
        }
    }

    fn describe_process(&self, process: &Process, _: Nanos, out: &mut ProcessSnapshot) {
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
                location: said.location.map(escaped),
                message: said.message.map(escaped),
                ..first.clone()
            }
        };
        out.conduct.has_unproven_panic = self.unproven.contains_key(process.key);
        out.conduct.panics = self.processes[process.key].iter().map(describe).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_message_is_read_with_and_without_a_thread_id() {
        let expected = |tid| Announcement {
            thread: Some("it's"),
            tid,
            location: Some("src/a.rs:2:5"),
            message: Some("no: way"),
        };
        let parse = Announcement::parse;
        assert_eq!(
            parse("\nthread 'it's' (71) panicked at src/a.rs:2:5:\nno: way\n"),
            Some(expected(Some(71)))
        );
        assert_eq!(
            parse("thread 'it's' panicked at src/a.rs:2:5:\nno: way\n"),
            Some(expected(None))
        );
        assert_eq!(parse("\nthread count: 4"), None);
    }
}
