//! Numbers, names and strings in strace's notation. All that is written here is ASCII.

use crate::syscall::names::Names;
use crate::syscall::signal::known_signal_name;

const DIGITS: &[u8; 16] = b"0123456789abcdef";

/// Appends to a buffer without going through `fmt`. Each method returns `self`, for chaining.
pub trait Text: Sized {
    fn buffer(&mut self) -> &mut String;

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
            Some(name) => self.text(name),
            None => self.number(signo),
        }
    }

    fn choice(&mut self, names: &Names, value: impl Into<u64>) -> &mut Self {
        let value = value.into();
        match names.get(value) {
            Some(name) => self.text(name),
            None => self.unnamed(names, value),
        }
    }

    fn unnamed(&mut self, names: &Names, value: u64) -> &mut Self {
        self.hex(value);
        if names.unknown.is_empty() { self } else { self.comment(names.unknown) }
    }

    /// `A|B|0x100`, or `0x100 /* X_??? */` if no bit has a name.
    fn flags(&mut self, names: &Names, value: impl Into<u64>) -> &mut Self {
        let value = value.into();
        if value == 0 {
            return self.text(names.get(0).unwrap_or("0"));
        }
        match self.named_bits(names, value, "") {
            0 => self,
            rest if rest == value => self.unnamed(names, rest),
            rest => self.text("|").hex(rest),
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
        self.text("\"");
        for &byte in bytes {
            self.text("\\x").digits(byte.into(), 4, 2);
        }
        self.text("\"")
    }

    /// C's escapes, with octal for what is not printable and for the bytes in `also`.
    fn escaped(&mut self, bytes: &[u8], also: &[u8]) -> &mut Self {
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
