//! What `-e trace=` selects.

use std::fmt;
use std::str::FromStr;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use tracer_ebpf::plan::PLANNED_CALLS;
use tracer_record::Sysno;

use super::numbers::compat_name;
use super::signature::{Signature, class};
use super::{futex, nr, table};
use crate::abi::HOST;

/// The classes by their names. One may also be written without its `%`, unless a call has that name.
const CLASSES: [(&str, u32); 21] = [
    ("%desc", class::DESC),
    ("%file", class::FILE),
    ("%ipc", class::IPC),
    ("%memory", class::MEMORY),
    ("%network", class::NETWORK),
    ("%process", class::PROCESS),
    ("%signal", class::SIGNAL),
    ("%net", class::NETWORK),
    ("%clock", class::CLOCK),
    ("%creds", class::CREDS),
    ("%pure", class::PURE),
    ("%stat", class::STAT),
    ("%lstat", class::LSTAT),
    ("%fstat", class::FSTAT),
    ("%%stat", class::ANY_STAT),
    ("%statfs", class::STATFS),
    ("%fstatfs", class::FSTATFS),
    ("%%statfs", class::ANY_STATFS),
    ("%futex", class::FUTEX),
    ("%sched", class::SCHED),
    ("%fault", 0),
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Selection {
    calls: [bool; PLANNED_CALLS as usize],
    /// Whether numbers that are in no table are selected.
    unknown: bool,
    switches: bool,
    faults: bool,
}

impl Selection {
    /// Every call and the context switches, but not page faults.
    pub fn all() -> Self {
        Self { calls: [true; _], unknown: true, switches: true, faults: false }
    }

    fn none() -> Self {
        Self { calls: [false; _], unknown: false, switches: false, faults: false }
    }

    /// Whether this call is selected. A 32-bit call goes with the 64-bit call of its name.
    pub fn has(&self, nr: Sysno) -> bool {
        let number = match nr {
            Sysno::Native(number) => Some(number as usize),
            Sysno::Compat(number) => compat_name(number).and_then(number_of),
            Sysno::Foreign(_) => None,
        };
        number.and_then(|number| self.calls.get(number).copied()).unwrap_or(self.unknown)
    }

    pub fn has_every_call(&self) -> bool {
        self.unknown && !self.calls.contains(&false)
    }

    /// Adds every call that waits on a futex or wakes one. An interrupted wait goes on as `restart_syscall`.
    pub fn with_futexes(mut self) -> Self {
        for (number, is_selected) in (0..).zip(&mut self.calls) {
            let nr = Sysno::Native(number);
            *is_selected |= futex::is_futex_call(nr) || nr == nr::RESTART_SYSCALL;
        }
        self
    }

    /// The calls that are in both.
    pub fn within(mut self, other: &Self) -> Self {
        for (ours, theirs) in self.calls.iter_mut().zip(other.calls) {
            *ours &= theirs;
        }
        self.unknown &= other.unknown;
        self
    }

    pub fn has_any_call(&self) -> bool {
        self.calls.contains(&true)
    }

    /// For people: `only read, write` or `all but futex`, whichever is shorter.
    pub fn describe(&self) -> String {
        let is_selected = |row: &&Signature| self.has(Sysno::Native(row.call as u32));
        let (selected, others): (Vec<_>, Vec<_>) = table::rows().partition(is_selected);
        let list = |rows: &[&Signature]| {
            let mut names: Vec<_> = rows.iter().map(|row| row.call.name()).collect();
            names.sort_unstable();
            names.join(", ")
        };
        match selected.len() {
            0 => "none".into(),
            count if count <= others.len() => format!("only {}", list(&selected)),
            _ => format!("all but {}", list(&others)),
        }
    }

    /// Text that parses to the same calls, of those that this machine has.
    pub fn expression(&self) -> String {
        let listed = (0..).zip(self.calls).filter(|&(_, selected)| selected != self.unknown);
        let numbers = listed.filter_map(|(number, _)| (HOST.number)(Sysno::Native(number)));
        let numbers: String = numbers.map(|number| format!(",{number}")).collect();
        format!("{}none{numbers}", if self.unknown { "!" } else { "" })
    }

    pub fn switches(&self) -> bool {
        self.switches
    }

    pub fn faults(&self) -> bool {
        self.faults
    }

    fn add(&mut self, word: &str) -> Result<(), UnknownName> {
        let named = |name: &str| name == word || (&name[1..] == word && number_of(word).is_none());
        // Only the native calls can be told from the rest, and a 32-bit call goes with its twin.
        let word = word.strip_suffix("@64").unwrap_or(word);
        if let Some(&(name, class)) = CLASSES.iter().find(|(name, _)| named(name)) {
            for row in table::rows().filter(|row| row.classes & class != 0) {
                self.calls[row.call as usize] = true;
            }
            self.switches |= name == "%sched";
            self.faults |= name == "%fault";
        } else if word == "all" {
            *self = Self { faults: self.faults, ..Self::all() };
        } else if let Some(pattern) = word.strip_prefix('/') {
            let regex = Regex::new(pattern).map_err(|_| UnknownName(word.into()))?;
            let mut matching =
                table::rows().filter(|row| regex.is_match(row.call.name())).peekable();
            matching.peek().ok_or_else(|| UnknownName(word.into()))?;
            for row in matching {
                self.calls[row.call as usize] = true;
            }
        } else if word != "none" {
            let number = number_of(word).or_else(|| match (HOST.call)(word.parse().ok()?) {
                Sysno::Native(number) => Some(number as usize),
                _ => None,
            });
            let call = number.and_then(|number| self.calls.get_mut(number));
            *call.ok_or_else(|| UnknownName(word.into()))? = true;
        }
        Ok(())
    }

    /// Selects what is not selected now, but for page faults. They are costly, so only naming them
    /// turns them on.
    pub fn inverted(self) -> Self {
        let calls = self.calls.map(|selected| !selected);
        Self { calls, unknown: !self.unknown, switches: !self.switches, faults: false }
    }
}

fn number_of(name: &str) -> Option<usize> {
    table::rows().find(|row| row.call.name() == name).map(|row| row.call as usize)
}

impl From<Selection> for String {
    fn from(selection: Selection) -> Self {
        selection.expression()
    }
}

impl TryFrom<String> for Selection {
    type Error = UnknownName;

    fn try_from(text: String) -> Result<Self, UnknownName> {
        text.parse()
    }
}

impl FromStr for Selection {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        let list = text.trim_start_matches('!');
        let mut selection = Self::none();
        for word in list.split(',') {
            match word.strip_prefix('?') {
                Some(optional) => _ = selection.add(optional),
                None if word.is_empty() && !list.trim_matches(',').is_empty() => {}
                None => selection.add(word)?,
            }
        }
        let negations = text.len() - list.len();
        Ok(if negations % 2 == 1 { selection.inverted() } else { selection })
    }
}

#[derive(Debug)]
pub struct UnknownName(String);

impl UnknownName {
    fn nearest(&self) -> Option<&'static str> {
        let word: String = self.0.chars().take(64).flat_map(char::to_lowercase).collect();
        let names = table::rows().map(|row| row.call.name()).chain(CLASSES.map(|(name, _)| name));
        let scored = names.map(|name| (strsim::normalized_damerau_levenshtein(&word, name), name));
        // Of equally near names, the one that starts alike is the likelier.
        let rank = |&(score, name): &(f64, &str)| score + strsim::jaro_winkler(&word, name) / 100.0;
        let best = scored.max_by(|a, b| rank(a).total_cmp(&rank(b)));
        best.filter(|&(score, _)| score >= 0.5).map(|(_, name)| name)
    }
}

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(pattern) = self.0.strip_prefix('/') {
            let shown = pattern.escape_default();
            return match Regex::new(pattern) {
                Ok(_) => {
                    write!(f, "no system call matches '{shown}'; put ? before it to allow that")
                }
                Err(why) => write!(f, "'{shown}' is no regular expression: {why}"),
            };
        }
        let what = if self.0.starts_with('%') { "class" } else { "system call" };
        write!(f, "unknown {what} '{}'; ", self.0.escape_default())?;
        match self.nearest() {
            Some(name) => write!(f, "did you mean '{name}'?"),
            None => write!(f, "give names such as mmap, or {}", CLASSES.map(|c| c.0).join(" ")),
        }
    }
}

impl std::error::Error for UnknownName {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_selects_the_same_calls() {
        for text in ["all", "none", "%file,read", "!futex,%memory"] {
            let selection: Selection = text.parse().unwrap();
            let again: Selection = selection.expression().parse().unwrap();
            assert_eq!((again.calls, again.unknown), (selection.calls, selection.unknown));
        }
    }
}
