//! The last lines that a launched program wrote, as text that cannot act on a terminal.

use std::collections::VecDeque;

use tracer_record::escape::Escaped;

const MAX_LINES: usize = 2000;
/// A longer line is broken.
const MAX_LINE_BYTES: usize = 1024;
const TAB: usize = 8;

#[derive(Default)]
pub struct Pane {
    lines: VecDeque<Vec<u8>>,
    partial: Vec<u8>,
    /// A carriage return has come, so more text replaces the line, as a progress bar expects.
    has_returned: bool,
    pub dropped: u64,
}

impl Pane {
    pub fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.has_returned && !matches!(byte, b'\n' | b'\r') {
                self.partial.clear();
            }
            self.has_returned = false;
            match byte {
                b'\n' => self.end_line(),
                b'\r' => self.has_returned = true,
                b'\t' => self.partial.resize((self.partial.len() / TAB + 1) * TAB, b' '),
                _ => self.partial.push(byte),
            }
            self.drop_styling();
            if self.partial.len() >= MAX_LINE_BYTES {
                self.end_line();
            }
        }
    }

    /// Colours and erasing to the end of the line are too common to be worth showing as escapes.
    fn drop_styling(&mut self) {
        if let Some((b'm' | b'K', rest)) = self.partial.split_last() {
            let parameters =
                rest.iter().rev().take_while(|byte| matches!(byte, b'0'..=b';')).count();
            if let Some(text) = rest[..rest.len() - parameters].strip_suffix(b"\x1b[") {
                self.partial.truncate(text.len());
            }
        }
    }

    fn end_line(&mut self) {
        self.lines.push_back(std::mem::take(&mut self.partial));
        if self.lines.len() > MAX_LINES {
            self.lines.pop_front();
            self.dropped += 1;
        }
    }

    pub fn len(&self) -> usize {
        self.lines.len() + usize::from(!self.partial.is_empty())
    }

    pub fn line(&self, index: usize) -> String {
        Escaped(self.lines.get(index).unwrap_or(&self.partial)).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn styling_goes_and_every_other_control_becomes_text() {
        let mut pane = Pane::default();
        for piece in
            b"\x1b[1;31mred\x1b[0m\r\n10%\r99%\na\tb\n\x1b[2J\x1b]0;title\x07\xff".chunks(3)
        {
            pane.write(piece);
        }
        let lines: Vec<_> = (0..pane.len()).map(|index| pane.line(index)).collect();
        assert_eq!(lines, ["red", "99%", "a       b", r"\x1b[2J\x1b]0;title\x07\xff"]);
    }

    #[test]
    fn a_flood_is_bounded() {
        let mut pane = Pane::default();
        pane.write(&vec![b'x'; (MAX_LINES + 5) * MAX_LINE_BYTES]);
        assert_eq!((pane.len(), pane.dropped), (MAX_LINES, 5));
    }
}
