//! Writes a struct from its [fields](crate::fields).

use super::{Bytes, Printer, Text};
use crate::arg::{Arg, Format};
use crate::fields::{self, Field, Fields, Shown};

/// The struct that is being written, so that one field can depend on another.
#[derive(Default)]
pub struct Enclosing {
    fields: Fields,
    bytes: Vec<u8>,
}

impl Printer<'_> {
    /// `{a=1, b=2}`
    pub fn record(&mut self, fields: Fields, bytes: Bytes) -> &mut Self {
        self.text("{").members(fields, bytes).text("}")
    }

    /// Writes a struct's fields without the braces. Fields that lie past the end of `bytes` are left
    /// out.
    pub fn members(&mut self, fields: Fields, bytes: Bytes) -> &mut Self {
        self.first_members(fields.len(), fields, bytes)
    }

    pub fn first_members(&mut self, count: usize, fields: Fields, bytes: Bytes) -> &mut Self {
        let outer =
            std::mem::replace(&mut self.enclosing, Enclosing { fields, bytes: bytes.0.into() });
        let mut is_abridged = false;
        for (offset, field) in fields::with_offsets(fields).take(count) {
            let own = bytes.skip(offset).take(field.size);
            let is_shown = match field.shown {
                Shown::Always => field.name != "_",
                Shown::UnlessZero => !own.is_zero(),
                Shown::Unabridged => !self.is_abbreviated(),
                Shown::If(holds) => holds(self),
            };
            is_abridged |= !is_shown && matches!(field.shown, Shown::Unabridged);
            if is_shown && !own.0.is_empty() {
                self.member(field, own);
            }
        }
        self.enclosing = outer;
        self.text_if(is_abridged, ", ...")
    }

    /// `, ` unless a struct has just been opened.
    pub fn comma(&mut self) -> &mut Self {
        let is_first = self.out.ends_with('{');
        self.text_if(!is_first, ", ")
    }

    fn member(&mut self, field: &Field, own: Bytes) {
        if let Format::Merged(write) = field.kind.format {
            return write(self, own);
        }
        self.comma().text(field.name).text("=");
        match field.kind.format {
            Format::Inline(write) => write(self, own),
            Format::Nested(fields) => self.record(fields, own).end(),
            _ if field.size == field.element => self.format(&field.kind, own.uint()).end(),
            _ => {
                let elements = own.0.chunks_exact(field.element).map(Bytes);
                self.text("[").join(", ", elements, |p, it| p.format(&field.kind, it.uint()).end());
                self.text("]");
            }
        }
    }

    /// The value of another field of the struct that is being written.
    pub fn field(&self, name: &str) -> u64 {
        let Enclosing { fields, bytes } = &self.enclosing;
        let found = fields::with_offsets(fields).find(|(_, field)| field.name == name);
        debug_assert!(found.is_some(), "there is no field {name}");
        found.map_or(0, |(offset, field)| Bytes(bytes).skip(offset).take(field.size).uint())
    }

    /// The array of `count` structs at `addr`.
    pub fn records(&mut self, addr: u64, count: u64, fields: Fields) -> &mut Self {
        self.array((addr, count, fields::size(fields)), |p, bytes| p.record(fields, bytes).end())
    }

    /// The array of `count` numbers at `addr`, each of `size` bytes.
    pub fn values(&mut self, (addr, count, size): (u64, u64, usize), kind: &Arg) -> &mut Self {
        self.array((addr, count, size), |p, bytes| p.format(kind, bytes.uint()).end())
    }

    /// A struct that the kernel has added fields to over time, and whose caller gives its `size`.
    pub fn extensible(&mut self, fields: Fields, addr: u64, size: u64, least: usize) -> &mut Self {
        let size = size.min(super::LARGEST_STRUCT.into()) as usize;
        let known = fields::size(fields);
        let Some(start) = self.peek(addr, size.min(known)).filter(|_| size >= least) else {
            return self.address(addr);
        };
        self.text("{").members(fields, start);
        match self.peek(addr, size) {
            Some(whole) => self.unknown_tail(", ", whole, known),
            None => self.text(", ???"),
        };
        self.text("}")
    }
}
