//! Writes the arguments of one call, from its registers and the memory that was captured.

mod bytes;
mod descriptors;
mod structs;
mod text;

use std::borrow::Cow;

pub use bytes::Bytes;
pub use text::Text;
use tracer_ebpf::capture::MAX_SNIPPET;
use tracer_record::{Name, Snippets, Sysno, Tid};

use super::arg::{Arg, Flow, Format, PATH_MAX};
use super::decode::Call;
use super::errno::{Outcome, outcome};
use super::fields;
use super::names::Names;
use super::style::{Constants, Notation, Style};
use crate::abi::{Abi, Platform};

const SEPARATOR: &str = ", ";
/// The largest extensible struct that the kernel accepts.
pub const LARGEST_STRUCT: u16 = 4096;
/// How many elements of an array are shown under `--no-abbrev`.
pub const MAX_ELEMENTS: u32 = 1024;

/// Where the parts of a call's text begin and end.
#[derive(Default)]
pub struct Layout {
    pub arg_starts: Vec<usize>,
    /// The start of what only the exit can tell.
    pub split: Option<usize>,
    /// The addresses of the paths that the text mentions, and the ids of its threads and processes.
    pub paths: Vec<u64>,
    pub tasks: Vec<Tid>,
}

impl Layout {
    pub fn clear(&mut self) {
        self.arg_starts.clear();
        self.split = None;
        self.paths.clear();
        self.tasks.clear();
    }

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
    enclosing: structs::Enclosing,
}

impl Text for Printer<'_> {
    fn buffer(&mut self) -> &mut String {
        self.out
    }

    fn notation(&self) -> Notation {
        self.style.notation
    }

    fn set_constants(&mut self, constants: Constants) {
        self.style.notation.constants = constants;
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
        Self { out, layout, call, style, tasks, at_exit: false, enclosing: Default::default() }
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
            Format::Choice(names) => self.choice(names, value as u32).end(),
            Format::Flags(names) => self.flags(names, value as u32).end(),
            Format::LongFlags(names) => self.flags(names, value).end(),
            Format::Struct(size, write) => {
                if let Some(bytes) = self.fetch(value, size.into()) {
                    write(self, bytes);
                }
            }
            Format::Numbered(names) => self.numbered(names, value as i32).end(),
            Format::Abridged { short, whole, write } => {
                // A recording may have been made without `--no-abbrev`.
                let whole = self.peek(value, whole.into()).filter(|_| !self.is_abbreviated());
                if let Some(bytes) = whole.or_else(|| self.fetch(value, short.into())) {
                    write(self, bytes);
                }
            }
            Format::Record(fields) => {
                if let Some(bytes) = self.fetch(value, fields::size(fields)) {
                    self.record(fields, bytes);
                }
            }
            Format::Records(count_arg, fields) => {
                self.records(value, self.count(count_arg), fields);
            }
            Format::Boxed(size, kind) => {
                if let Some(bytes) = self.fetch(value, size.into()) {
                    self.text("[").format(kind, bytes.uint()).text("]");
                }
            }
            Format::Nested(_) | Format::Inline(_) | Format::Merged(_) => self.hex(value).end(),
        }
        self
    }

    /// Writes an output that only some outcomes of the call fill in.
    pub fn format_if(&mut self, filled: bool, kind: &Arg, addr: u64) -> &mut Self {
        if filled { self.format(kind, addr) } else { self.address(addr) }
    }

    /// Writes ` (...)` after a result.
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

    /// Memory is read as it was at the entry again.
    pub fn turn_to_entry(&mut self) -> &mut Self {
        self.at_exit = false;
        self
    }

    /// The kind of machine that the call was made on.
    pub fn platform(&self) -> Platform {
        self.style.platform
    }

    pub fn abi(&self) -> &'static Abi {
        self.style.platform.abi
    }

    pub fn is_call(&self, nr: Sysno) -> bool {
        self.call.nr == nr
    }

    pub fn arg(&self, index: usize) -> u64 {
        self.call.args[index]
    }

    /// The count in an argument that is an int, or in the result.
    pub fn count(&self, index: u8) -> u64 {
        self.call.args.get(usize::from(index)).map_or(self.returned(), |&arg| (arg as u32).into())
    }

    /// The most bytes of a string to show.
    pub fn limit(&self) -> usize {
        self.style.string_limit as usize
    }

    /// The most elements of an array to show.
    pub fn element_limit(&self) -> usize {
        if self.is_abbreviated() { self.limit() } else { MAX_ELEMENTS as usize }
    }

    pub fn is_abbreviated(&self) -> bool {
        !self.style.is_unabridged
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
        if addr == 0 || self.style.is_terse {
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
        bytes?.get(..len).map(Bytes).filter(|_| !self.style.is_terse)
    }

    /// As [`Self::peek`], but for bytes as they were at the exit.
    pub fn peek_exit(&self, addr: u64, len: usize) -> Option<Bytes<'a>> {
        self.call.exit?.1.from(addr)?.get(..len).map(Bytes).filter(|_| !self.style.is_terse)
    }

    /// What was captured at the entry of a call that has one input, at an address that we lack.
    pub fn only_snippet(&self) -> Option<Bytes<'a>> {
        self.call.entry.memory().next().map(|(_, bytes)| Bytes(bytes))
    }

    /// All that was captured from `addr` on.
    pub fn peek_rest(&self, addr: u64) -> Option<&'a [u8]> {
        self.captured_from(addr).filter(|_| !self.style.is_terse)
    }

    /// What was captured from `addr` on, even under a terse style: strings and data are shown where
    /// structs are not.
    fn captured_from(&self, addr: u64) -> Option<&'a [u8]> {
        let at_entry = self.call.entry.from(addr).filter(|_| !self.at_exit);
        let at_exit = self.call.exit.and_then(|(_, memory)| memory.from(addr));
        // The entry may have got only as far as a page that the call then faulted in.
        match (at_entry, at_exit) {
            (Some(early), Some(late)) if late.len() > early.len() && late.starts_with(early) => {
                Some(late)
            }
            _ => at_entry.or(at_exit),
        }
    }

    /// As many of `len` bytes as were captured. A long buffer takes several snippets.
    pub fn gather(&self, addr: u64, len: usize) -> Cow<'a, [u8]> {
        let part = |offset: usize| {
            let rest = self.captured_from(addr.checked_add(offset as u64)?)?;
            Some(Bytes(rest).take(len - offset).0).filter(|part| !part.is_empty())
        };
        let mut bytes = Cow::Borrowed(part(0).unwrap_or_default());
        while bytes.len() < len
            && let Some(more) = part(bytes.len())
        {
            bytes.to_mut().extend_from_slice(more);
        }
        bytes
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
        // Fewer bytes than that were cut short by the end of the program's memory, and not by us.
        let is_long = |bytes: &&[u8]| bytes.len() >= limit.min(MAX_SNIPPET as usize);
        match whole.or_else(|| self.captured_from(addr).filter(is_long)) {
            Some(bytes) => {
                let cut = whole.is_none() || bytes.len() > limit;
                self.quoted(&bytes[..bytes.len().min(limit)]).text_if(cut, "...")
            }
            None => self.address(addr),
        }
    }

    pub fn path(&mut self, addr: u64) -> &mut Self {
        self.layout.paths.push(addr);
        self.string(addr, usize::from(PATH_MAX) - 1)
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
        let captured = self.gather(addr, needed);
        // Earlier releases captured no more than this, whatever the limit.
        if addr == 0 || captured.len() < needed.min(MAX_SNIPPET as usize - 1) {
            return self.address(addr);
        }
        let shown = &captured[..captured.len().min(wanted)];
        quote(self, shown).text_if((shown.len() as u64) < len, "...")
    }

    /// `[a, b, ...]` of `count` elements of `size` bytes, cut at the limit or where the memory ends.
    pub fn array(
        &mut self,
        (addr, count, size): (u64, u64, usize),
        mut element: impl FnMut(&mut Self, Bytes),
    ) -> &mut Self {
        let end = count.checked_mul(size as u64).and_then(|len| addr.checked_add(len));
        if addr == 0 || end.is_none() {
            return self.address(addr);
        }
        if count == 0 {
            return self.text("[]");
        }
        let Some(captured) = self.peek_rest(addr).filter(|captured| captured.len() >= size) else {
            return self.address(addr);
        };
        let readable = captured.len() / size;
        if readable as u64 >= count || readable >= self.element_limit() {
            return self.elements(Bytes(captured), (count, size), element);
        }
        let elements = captured.chunks_exact(size);
        self.text("[").join(", ", elements, |p, bytes| element(p, Bytes(bytes)));
        self.text(", ").unreadable_rest(addr + (readable * size) as u64).text("]")
    }

    /// `... /* 0x7f00 */`, for an array that runs into memory that cannot be read.
    pub fn unreadable_rest(&mut self, addr: u64) -> &mut Self {
        self.text("... /* ").hex(addr).text(" */")
    }

    /// As [`Self::array`], for one that lies within a struct.
    pub fn elements(
        &mut self,
        all: Bytes,
        (count, size): (u64, usize),
        mut element: impl FnMut(&mut Self, Bytes),
    ) -> &mut Self {
        let elements =
            all.0.chunks_exact(size).take(count.min(self.element_limit() as u64) as usize);
        let shown = elements.len();
        self.text("[").join(", ", elements, |p, bytes| element(p, Bytes(bytes)));
        if (shown as u64) < count {
            self.text_if(shown > 0, ", ").text("...");
        }
        self.text("]")
    }

    /// The id of a thread or process, which `-Y` names.
    pub fn task(&mut self, id: i32) -> &mut Self {
        self.number(id);
        let Ok(id @ 1..) = Tid::try_from(id) else { return self };
        self.layout.tasks.push(id);
        let traced = self.tasks.iter().find(|(known, _)| *known == id);
        let name = traced.map(|(_, name)| name.as_bytes());
        match name
            .or_else(|| self.find(|memory| memory.task_name(id)).filter(|_| self.style.names_tasks))
        {
            Some(name) => self.task_name(name),
            None => self,
        }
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
        match names.get(value).filter(|_| self.has_names()) {
            Some(name) => self.aside(|p| p.text(name)),
            None => self,
        }
    }

    /// `0x1 (flags FD_CLOEXEC)`
    pub fn flags_result(&mut self, label: &str, names: &Names, value: u64) -> &mut Self {
        self.hex(value);
        if value == 0 || !self.has_names() {
            return self;
        }
        self.aside(|p| p.text(label).with_names(|p| p.flags(names, value)))
    }
}
