//! The bytes of a terminal as keys.
//!
//! The display waits for keys and signals in one `poll`. crossterm's reader does its own waiting, and
//! spins when the terminal goes away, so it is not used.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    /// Ctrl with this letter.
    Control(char),
    Enter,
    Escape,
    Backspace,
    Tab,
    BackTab,
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
}

/// A terminal sends a key's bytes together, so an escape with nothing after it is that key.
pub fn parse(bytes: &[u8]) -> Vec<Key> {
    let text = String::from_utf8_lossy(bytes);
    let mut chars = text.chars().peekable();
    let mut keys = Vec::new();
    while let Some(c) = chars.next() {
        let key = match c {
            '\x1b' if chars.next_if(|c| matches!(c, '[' | 'O')).is_some() => {
                let parameters: String =
                    std::iter::from_fn(|| chars.next_if(|c| ('0'..='?').contains(c))).collect();
                chars.next().and_then(|last| sequence(&parameters, last))
            }
            '\x1b' => Some(Key::Escape),
            '\r' | '\n' => Some(Key::Enter),
            '\t' => Some(Key::Tab),
            '\x7f' | '\x08' => Some(Key::Backspace),
            '\x01'..='\x1a' => Some(Key::Control((c as u8 - 1 + b'a').into())),
            _ => (!c.is_control()).then_some(Key::Char(c)),
        };
        if let Some(key) = key {
            keys.push(key);
        }
    }
    keys
}

/// The key that sends `ESC [` or `ESC O`, then `parameters`, then `last`.
fn sequence(parameters: &str, last: char) -> Option<Key> {
    Some(match (parameters, last) {
        (_, 'A') => Key::Up,
        (_, 'B') => Key::Down,
        (_, 'C') => Key::Right,
        (_, 'D') => Key::Left,
        (_, 'Z') => Key::BackTab,
        (_, 'H') | ("1" | "7", '~') => Key::Home,
        (_, 'F') | ("4" | "8", '~') => Key::End,
        ("5", '~') => Key::PageUp,
        ("6", '~') => Key::PageDown,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::Key::*;
    use super::*;

    #[test]
    fn sequences_are_one_key_each_and_unknown_ones_are_none() {
        assert_eq!(
            parse("ö\x1b[A\x1bOB\x1b[1;5C\x1b[6~\x1b[15~\x03\r\x1b".as_bytes()),
            [Char('ö'), Up, Down, Right, PageDown, Control('c'), Enter, Escape]
        );
    }
}
