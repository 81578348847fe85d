//! Colour for a terminal. Only the basic eight are used, which every theme keeps readable.

use std::fmt;

use tracer_analysis::model::Role;
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, Debug, Default)]
pub struct Palette {
    pub enabled: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Ink(&'static str);

impl Ink {
    pub const BOLD: Self = Self("\x1b[1m");
    pub const FAINT: Self = Self("\x1b[2m");
    pub const ALARM: Self = Self("\x1b[1;31m");
    pub const NOTE: Self = Self("\x1b[32m");
    const RESET: &str = "\x1b[0m";

    pub fn of_thread(serial: u64) -> Self {
        const INKS: [&str; 4] = ["\x1b[36m", "\x1b[35m", "\x1b[34m", "\x1b[33m"];
        Self(INKS[serial as usize % INKS.len()])
    }

    pub fn of_role(role: Option<Role>) -> Self {
        match role {
            Some(role) if role.is_contention() || role == Role::Guard => Self("\x1b[31m"),
            Some(_) => Self::NOTE,
            None => Self::FAINT,
        }
    }
}

impl Palette {
    #[inline]
    pub fn write(self, out: &mut String, ink: Ink, write: impl FnOnce(&mut String)) {
        if self.enabled {
            out.push_str(ink.0);
        }
        write(out);
        if self.enabled {
            out.push_str(Ink::RESET);
        }
    }

    /// How many columns a line takes that has been written with any palette.
    pub fn width_of(line: &str) -> usize {
        let mut parts = line.split('\x1b');
        let plain = parts.next().unwrap_or_default().width();
        plain
            + parts
                .map(|part| part.split_once('m').map_or(0, |(_, text)| text.width()))
                .sum::<usize>()
    }

    pub fn paint(self, ink: Ink, text: impl fmt::Display) -> String {
        let mut out = String::new();
        self.write(&mut out, ink, |out| out.push_str(&text.to_string()));
        out
    }
}
