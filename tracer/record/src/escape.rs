//! Keeps bytes from a traced program from acting on a terminal or breaking a line.

use std::fmt::{self, Write};

/// Shows printable text as it is, and every other byte as `\xNN`.
#[derive(Clone, Copy)]
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match std::str::from_utf8(self.0) {
            Ok(text) if !text.chars().any(needs_escape) => f.pad(text),
            _ => {
                let mut text = String::new();
                escape(self.0, &mut text)?;
                f.pad(&text)
            }
        }
    }
}

fn escape(bytes: &[u8], out: &mut String) -> fmt::Result {
    let hex = |bytes: &[u8], out: &mut String| {
        bytes.iter().try_for_each(|byte| write!(out, "\\x{byte:02x}"))
    };
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\\' => out.push_str("\\\\"),
                _ if needs_escape(c) => hex(c.encode_utf8(&mut [0; 4]).as_bytes(), out)?,
                _ => out.push(c),
            }
        }
        hex(chunk.invalid(), out)?;
    }
    Ok(())
}

fn needs_escape(c: char) -> bool {
    let reorders_or_breaks =
        matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    // XML refuses the first two of these, and none of them is meant to be passed between programs.
    let is_noncharacter = u32::from(c) & 0xfffe == 0xfffe || ('\u{fdd0}'..='\u{fdef}').contains(&c);
    c.is_control() || c == '\\' || reorders_or_breaks || is_noncharacter
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_and_the_rest_is_escaped() {
        assert_eq!(Escaped("wörker-0".as_bytes()).to_string(), "wörker-0");
        assert_eq!(Escaped(b"\x1b[2J\n\xff\\ab\xc3").to_string(), r"\x1b[2J\x0a\xff\\ab\xc3");
        assert_eq!(Escaped("a\u{9b}\u{202e}".as_bytes()).to_string(), r"a\xc2\x9b\xe2\x80\xae");
        let noncharacters = Escaped("\u{ffff}\u{fffe}\u{fffd}".as_bytes()).to_string();
        assert_eq!(noncharacters, "\\xef\\xbf\\xbf\\xef\\xbf\\xbe\u{fffd}");
    }
}
