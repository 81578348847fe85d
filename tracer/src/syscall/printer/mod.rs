//! Writes the arguments of one call, from its registers and the memory that was captured.

mod bytes;
mod text;

pub use bytes::Bytes;
pub use text::Text;

use super::arg::{Arg, Flow, Format};
use super::decode::{Call, Style};
use super::errno::{Outcome, outcome};
use super::names::Names;
use crate::record::{Name, Snippets, Tid};

const SEPARATOR: &str = ", ";

/// Where the parts of a call's text begin and end.
#[derive(Default)]
pub struct Layout {
    pub arg_starts: Vec<usize>,
    /// The start of what only the exit can tell.
    pub split: Option<usize>,
}

impl Layout {
    pub fn args<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a str> {
        let ends = self.arg_starts.iter().skip(1).map(|next| next - SEPARATOR.len());
        self.arg_starts.iter().zip(ends.chain([text.len()])).map(|(&start, end)| &text[start..end])
    }
}

pub struct Printer<'a> {
    out: &'a mut String,
    layout: &'a mut Layout,
    call: &'a Call<'a>,
    style: Style,
    tasks: &'a [(Tid, Name)],
    /// Whether memory is read as it was at the exit.
    at_exit: bool,
}

impl Text for Printer<'_> {
    fn buffer(&mut self) -> &mut String {
        self.out
    }
}

impl<'a> Printer<'a> {
    pub fn new(
        out: &'a mut String,
        layout: &'a mut Layout,
        call: &'a Call,
        style: Style,
        tasks: &'a [(Tid, Name)],
    ) -> Self {
        Self { out, layout, call, style, tasks, at_exit: false }
    }

    /// Writes `value` as an argument of this kind, after [`Self::next_arg`].
    pub fn write(&mut self, kind: &Arg, value: u64) {
        self.at_exit = false;
        if kind.flow != Flow::In {
            self.turn_to_exit();
        }
        if kind.flow == Flow::Out && !self.succeeded() {
            self.address(value);
        } else {
            self.format(kind, value);
        }
    }

    /// Writes `value` in the format of this kind, whichever way its data flows.
    pub fn format(&mut self, kind: &Arg, value: u64) -> &mut Self {
        match kind.format {
            Format::Value(write) => write(self, value),
            Format::Task => self.task(value as i32).end(),
            Format::Choice(names) => self.choice(names, value as u32).end(),
            Format::Flags(names) => self.flags(names, value as u32).end(),
            Format::LongFlags(names) => self.flags(names, value).end(),
            Format::Struct(size, write) => {
                if let Some(bytes) = self.fetch(value, size.into()) {
                    write(self, bytes);
                }
            }
        }
        self
    }

    /// Writes an output that only some outcomes of the call fill in.
    pub fn format_if(&mut self, filled: bool, kind: &Arg, addr: u64) -> &mut Self {
        if filled { self.format(kind, addr) } else { self.address(addr) }
    }

    /// ` (...)` after a result.
    pub fn aside(&mut self, write: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        write(self.text(" (")).text(")")
    }

    /// The tail of an extensible struct, past the `known` bytes that we can name, unless it is zero.
    pub fn unknown_tail(&mut self, separator: &str, whole: Bytes, known: usize) -> &mut Self {
        let tail = whole.skip(known);
        if tail.is_zero() {
            return self;
        }
        self.text(separator).text("/* bytes ").number(known).text("..").number(whole.0.len() - 1);
        let shown = tail.take(self.limit()).0;
        self.text(" */ ").quoted_hex(shown).text_if(shown.len() < tail.0.len(), "...")
    }

    pub fn next_arg(&mut self) -> &mut Self {
        if !self.layout.arg_starts.is_empty() {
            self.text(SEPARATOR);
        }
        self.layout.arg_starts.push(self.out.len());
        self
    }

    /// Takes back the argument that was just begun.
    pub fn omit(&mut self) {
        if let Some(start) = self.layout.arg_starts.pop() {
            self.out.truncate(start.saturating_sub(SEPARATOR.len()));
        }
    }

    /// What follows is known only once the call returns, and reads memory as it was then.
    pub fn turn_to_exit(&mut self) -> &mut Self {
        self.layout.split.get_or_insert(self.out.len());
        self.at_exit = true;
        self
    }

    pub fn arg(&self, index: usize) -> u64 {
        self.call.args[index]
    }

    /// The most bytes of a string, and elements of an array, to show.
    pub fn limit(&self) -> usize {
        self.style.string_limit as usize
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.call.exit.map(|(ret, _)| outcome(ret))
    }

    pub fn succeeded(&self) -> bool {
        matches!(self.outcome(), Some(Outcome::Value(_)))
    }

    pub fn returned(&self) -> u64 {
        self.call.exit.map_or(0, |(ret, _)| ret as u64)
    }

    /// Looks in the captured memory. A probe cannot fault a page in, so an input may be missing at
    /// the entry. The call itself then faults it in, and it is looked for at the exit.
    fn find<T>(&self, look: impl Fn(Snippets<'a>) -> Option<T>) -> Option<T> {
        let at_entry = if self.at_exit { None } else { look(self.call.entry) };
        at_entry.or_else(|| look(self.call.exit?.1))
    }

    /// Exactly `len` bytes, if they were captured.
    pub fn peek(&self, addr: u64, len: usize) -> Option<Bytes<'a>> {
        if addr == 0 {
            return None;
        }
        if len == 0 {
            return Some(Bytes(&[]));
        }
        self.find(|memory| memory.from(addr)?.get(..len)).map(Bytes)
    }

    /// As [`Self::peek`], but for bytes as they were at the entry. A call that failed has not
    /// changed them, so then what was captured at its exit will do.
    pub fn peek_entry(&self, addr: u64, len: usize) -> Option<Bytes<'a>> {
        let mut bytes = self.call.entry.from(addr);
        if bytes.is_none() && !self.succeeded() {
            let (_, at_exit) = self.call.exit?;
            bytes = at_exit.from(addr);
        }
        bytes?.get(..len).map(Bytes)
    }

    /// What was captured at the entry of a call that has one input, at an address that we lack.
    pub fn only_snippet(&self) -> Option<Bytes<'a>> {
        self.call.entry.iter().next().map(|(_, bytes)| Bytes(bytes))
    }

    /// All that was captured from `addr` on.
    pub fn peek_rest(&self, addr: u64) -> Option<&'a [u8]> {
        self.find(|memory| memory.from(addr))
    }

    /// As [`Self::peek`], and writes the address in place of what is missing.
    pub fn fetch(&mut self, addr: u64, len: usize) -> Option<Bytes<'a>> {
        let bytes = self.peek(addr, len);
        if bytes.is_none() {
            self.address(addr);
        }
        bytes
    }

    /// A NUL-terminated string, cut after `limit` bytes.
    pub fn string(&mut self, addr: u64, limit: usize) -> &mut Self {
        let whole = self.find(|memory| memory.string(addr));
        match whole.or_else(|| self.peek_rest(addr)) {
            Some(bytes) => {
                let cut = whole.is_none() || bytes.len() > limit;
                self.quoted(&bytes[..bytes.len().min(limit)]).text_if(cut, "...")
            }
            None => self.address(addr),
        }
    }

    /// A buffer of `len` bytes, cut at the string limit.
    pub fn data(&mut self, addr: u64, len: u64) -> &mut Self {
        self.data_as(addr, len, Self::quoted)
    }

    pub fn data_as(
        &mut self,
        addr: u64,
        len: u64,
        quote: impl for<'p> FnOnce(&'p mut Self, &[u8]) -> &'p mut Self,
    ) -> &mut Self {
        let wanted = len.min(self.limit() as u64) as usize;
        // Under `-s0` nothing is shown, but one byte must be there to tell that the buffer is readable.
        let needed = if len == 0 { 0 } else { wanted.max(1) };
        // A recording may hold less than this view was asked to show.
        let captured =
            self.peek(addr, needed).map(|bytes| bytes.0).or_else(|| self.peek_rest(addr));
        let Some(captured) = captured else { return self.address(addr) };
        let shown = &captured[..captured.len().min(wanted)];
        quote(self, shown).text_if((shown.len() as u64) < len, "...")
    }

    /// `[a, b, ...]` of `count` elements of `size` bytes, cut at the string limit.
    pub fn array(
        &mut self,
        (addr, count, size): (u64, u64, usize),
        element: impl FnMut(&mut Self, Bytes),
    ) -> &mut Self {
        let end = count.checked_mul(size as u64).and_then(|len| addr.checked_add(len));
        if addr == 0 || end.is_none() {
            return self.address(addr);
        }
        let captured = if count == 0 { Some(&[][..]) } else { self.peek_rest(addr) };
        match captured {
            Some(captured) => self.elements(Bytes(captured), (count, size), element),
            None => self.address(addr),
        }
    }

    /// As [`Self::array`], for one that lies within a struct.
    pub fn elements(
        &mut self,
        all: Bytes,
        (count, size): (u64, usize),
        mut element: impl FnMut(&mut Self, Bytes),
    ) -> &mut Self {
        let elements = all.0.chunks_exact(size).take(count.min(self.limit() as u64) as usize);
        let shown = elements.len();
        self.text("[").join(", ", elements, |p, bytes| element(p, Bytes(bytes)));
        if (shown as u64) < count {
            self.text_if(shown > 0, ", ").text("...");
        }
        self.text("]")
    }

    pub fn task(&mut self, id: i32) -> &mut Self {
        self.number(id);
        match self.tasks.iter().find(|(known, _)| *known == id as Tid) {
            Some((_, name)) => self.text("<").escaped(name.as_bytes(), b"<>").text(">"),
            None => self,
        }
    }

    pub fn descriptor(&mut self, fd: i32) -> &mut Self {
        self.number(fd);
        if fd >= 0 { self.descriptor_path(fd) } else { self }
    }

    /// The descriptor that a relative path starts from.
    pub fn directory(&mut self, fd: i32) -> &mut Self {
        match fd {
            libc::AT_FDCWD => self.text("AT_FDCWD").descriptor_path(fd),
            _ => self.descriptor(fd),
        }
    }

    fn descriptor_path(&mut self, fd: i32) -> &mut Self {
        if self.style.descriptors
            && let Some(path) = self.find(|memory| memory.descriptor(fd))
        {
            let live = path.strip_suffix(b" (deleted)");
            self.text("<").escaped(live.unwrap_or(path), b"<>").text(">");
            self.text_if(live.is_some(), "(deleted)");
        }
        self
    }

    /// `, a=1, b=2` for the unsigned 64-bit fields that `fields` begins with.
    pub fn counts(&mut self, fields: Bytes, labels: &[&str]) -> &mut Self {
        for (index, label) in labels.iter().enumerate() {
            self.text(", ").text(label).text("=").number(fields.u64(index * 8));
        }
        self
    }

    /// `0 (SCHED_OTHER)`
    pub fn named_result(&mut self, names: &Names, value: u64) -> &mut Self {
        self.number(value);
        match names.get(value) {
            Some(name) => self.aside(|p| p.text(name)),
            None => self,
        }
    }

    /// `0x1 (flags FD_CLOEXEC)`
    pub fn flags_result(&mut self, label: &str, names: &Names, value: u64) -> &mut Self {
        self.hex(value);
        if value == 0 { self } else { self.aside(|p| p.text(label).flags(names, value)) }
    }
}
