//! Numbers, names and strings in strace's notation. All that is written here is ASCII.

use super::Bytes;
use crate::names::Names;
use crate::signal::known_signal_name;
use crate::style::{Constants, HexStrings, Notation};

const DIGITS: &[u8; 16] = b"0123456789abcdef";

/// Appends to a buffer without going through `fmt`. Each method returns `self`, for chaining.
pub trait Text: Sized {
    fn buffer(&mut self) -> &mut String;

    fn notation(&self) -> Notation {
        Notation::default()
    }

    /// Only a writer that has a [`Self::notation`] of its own needs to implement this.
    fn set_constants(&mut self, _: Constants) {}

    /// Writes a value as its number, as its name or as both, whichever `-X` has asked for.
    fn either(
        &mut self,
        number: impl FnOnce(&mut Self) -> &mut Self,
        name: impl FnOnce(&mut Self) -> &mut Self,
    ) -> &mut Self {
        match self.notation().constants {
            Constants::Names => name(self),
            Constants::Numbers => number(self),
            Constants::Both => number(self).text(" /* ").with_names(name).text(" */"),
        }
    }

    /// As [`Self::either`], for a number that is written in hexadecimal.
    fn symbolic(
        &mut self,
        value: impl Into<u64>,
        name: impl FnOnce(&mut Self) -> &mut Self,
    ) -> &mut Self {
        self.either(|out| out.hex(value), name)
    }

    /// Writes with names for constants, whatever `-X` has asked for.
    fn with_names(&mut self, write: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let usual = self.notation().constants;
        self.set_constants(Constants::Names);
        write(self).set_constants(usual);
        self
    }

    fn has_names(&self) -> bool {
        self.notation().constants != Constants::Numbers
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.buffer().push_str(text);
        self
    }

    /// Every other method returns `self`. This ends a chain where `()` is wanted, as in a match arm.
    fn end(&mut self) {}

    fn text_if(&mut self, condition: bool, text: &str) -> &mut Self {
        if condition { self.text(text) } else { self }
    }

    fn comment(&mut self, text: &str) -> &mut Self {
        self.text(" /* ").text(text).text(" */")
    }

    fn number(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.text(itoa::Buffer::new().format(value))
    }

    /// At least `width` digits of `bits` bits each.
    fn digits(&mut self, value: u64, bits: u32, width: u32) -> &mut Self {
        let count = (u64::BITS - value.leading_zeros()).div_ceil(bits).max(width);
        let digit = |place| DIGITS[(value >> (place * bits)) as usize & ((1 << bits) - 1)];
        // The mask changes no digit. It shows the compiler that each is one byte of UTF-8.
        self.buffer().extend((0..count).rev().map(|place| char::from(digit(place) & 0x7f)));
        self
    }

    fn hex(&mut self, value: impl Into<u64>) -> &mut Self {
        let value = value.into();
        self.text_if(value != 0, "0x").digits(value, 4, 1)
    }

    /// As C's `%#08x` writes it.
    fn padded_hex(&mut self, value: u32) -> &mut Self {
        if value == 0 { self.text("00000000") } else { self.text("0x").digits(value.into(), 4, 6) }
    }

    fn octal(&mut self, value: impl Into<u64>) -> &mut Self {
        self.text("0").digits(value.into(), 3, 2)
    }

    fn address(&mut self, addr: u64) -> &mut Self {
        if addr == 0 { self.text("NULL") } else { self.hex(addr) }
    }

    /// A user or group id, where -1 means none.
    fn id(&mut self, id: u32) -> &mut Self {
        if id == u32::MAX { self.text("-1") } else { self.number(id) }
    }

    fn signal(&mut self, signo: i32) -> &mut Self {
        match known_signal_name(signo) {
            Some(name) => self.either(|out| out.number(signo), |out| out.text(name)),
            None => self.number(signo),
        }
    }

    fn choice(&mut self, names: &Names, value: impl Into<u64>) -> &mut Self {
        let value = value.into();
        match names.get(value) {
            Some(name) => self.symbolic(value, |out| out.text(name)),
            None => self.unnamed(names, value),
        }
    }

    /// As [`Self::choice`], in decimal.
    fn numbered(&mut self, names: &Names, value: impl Into<i64>) -> &mut Self {
        let value = value.into();
        match names.get(value as u64) {
            Some(name) => self.either(|out| out.number(value), |out| out.text(name)),
            None => self.number(value).lacking_name(names),
        }
    }

    /// `3 /* NAME */`, for a number that means little without it.
    fn commented(&mut self, names: &Names, value: impl Into<i64>) -> &mut Self {
        let value = value.into();
        match names.get(value as u64).filter(|_| self.has_names()) {
            Some(name) => self.number(value).comment(name),
            None => self.number(value).lacking_name(names),
        }
    }

    fn unnamed(&mut self, names: &Names, value: u64) -> &mut Self {
        self.hex(value).lacking_name(names)
    }

    fn lacking_name(&mut self, names: &Names) -> &mut Self {
        if names.unknown.is_empty() || !self.has_names() {
            self
        } else {
            self.comment(names.unknown)
        }
    }

    /// `A|B|0x100`, or `0x100 /* X_??? */` if no bit has a name.
    fn flags(&mut self, names: &Names, value: impl Into<u64>) -> &mut Self {
        let value = value.into();
        let is_named = |&(bits, _): &(u64, _)| bits != 0 && value & bits == bits;
        match names.get(0) {
            Some(name) if value == 0 => self.symbolic(value, |out| out.text(name)),
            _ if value == 0 => self.text("0"),
            _ if !names.entries.iter().any(is_named) => self.unnamed(names, value),
            _ => self.symbolic(value, |out| match out.named_bits(names, value, "") {
                0 => out,
                rest => out.text("|").hex(rest),
            }),
        }
    }

    /// `|A|B|0x100`, to follow something that is already written.
    fn more_flags(&mut self, names: &Names, value: impl Into<u64>) -> &mut Self {
        match self.named_bits(names, value.into(), "|") {
            0 => self,
            rest => self.text("|").hex(rest),
        }
    }

    /// Writes the name of each bit that has one, the first after `separator`. Returns the other bits.
    fn named_bits(&mut self, names: &Names, mut value: u64, mut separator: &str) -> u64 {
        for &(bits, name) in names.entries {
            if value == 0 {
                break;
            }
            if bits != 0 && value & bits == bits {
                self.text(separator).text(name);
                separator = "|";
                value &= !bits;
            }
        }
        value
    }

    fn join<T>(
        &mut self,
        separator: &str,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        for (index, item) in items.into_iter().enumerate() {
            write(self.text_if(index > 0, separator), item);
        }
        self
    }

    fn quoted(&mut self, bytes: &[u8]) -> &mut Self {
        self.text("\"").escaped(bytes, b"").text("\"")
    }

    fn quoted_hex(&mut self, bytes: &[u8]) -> &mut Self {
        self.text("\"").escaped_in_hex(bytes).text("\"")
    }

    fn escaped_in_hex(&mut self, bytes: &[u8]) -> &mut Self {
        for &byte in bytes {
            self.text("\\x").digits(byte.into(), 4, 2);
        }
        self
    }

    /// `<worker-0>`, after an id.
    fn task_name(&mut self, name: &[u8]) -> &mut Self {
        self.text("<").escaped(name, b"<>").text(">")
    }

    /// A string in an array of its own, which is cut unless it has a NUL.
    fn chars(&mut self, array: Bytes) -> &mut Self {
        let text = array.until_nul();
        let is_cut = text.len() == array.0.len();
        self.quoted(&text[..text.len().saturating_sub(is_cut.into())]).text_if(is_cut, "...")
    }

    /// C's escapes, with octal for what is not printable and for the bytes in `also`.
    fn escaped(&mut self, bytes: &[u8], also: &[u8]) -> &mut Self {
        let hex = self.notation().hex;
        let is_binary = |byte: &u8| !matches!(byte, b' '..=b'~' | b'\t'..=b'\r');
        if hex == HexStrings::All || (hex == HexStrings::Binary && bytes.iter().any(is_binary)) {
            return self.escaped_in_hex(bytes);
        }
        for (index, &byte) in bytes.iter().enumerate() {
            match byte {
                b'"' => self.text("\\\"").end(),
                b'\\' => self.text("\\\\").end(),
                b'\t' => self.text("\\t").end(),
                b'\n' => self.text("\\n").end(),
                0x0b => self.text("\\v").end(),
                0x0c => self.text("\\f").end(),
                b'\r' => self.text("\\r").end(),
                b' '..=b'~' if !also.contains(&byte) => self.buffer().push(byte.into()),
                _ if hex == HexStrings::Unprintable => self.escaped_in_hex(&[byte]).end(),
                _ => {
                    // A reader would take a following digit for part of a short escape.
                    let digit_follows = matches!(bytes.get(index + 1), Some(b'0'..=b'7'));
                    self.text("\\").digits(byte.into(), 3, if digit_follows { 3 } else { 1 });
                }
            }
        }
        self
    }
}

impl Text for String {
    fn buffer(&mut self) -> &mut String {
        self
    }
}
