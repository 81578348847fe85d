//! Optional positional arguments. A bad one ends the program with its usage and status 2.

use std::ops::RangeInclusive;
use std::{env, process};

/// The arguments not yet taken. Take the words first, then the numbers in order, then [`finish`](Self::finish).
pub struct Args {
    usage: &'static str,
    rest: Vec<String>,
}

impl Args {
    pub fn new(usage: &'static str) -> Self {
        let rest = env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned()).collect();
        let mut args = Self { usage, rest };
        if args.word(&["-h", "--help"]).is_some() {
            println!("usage: {usage}");
            process::exit(0);
        }
        args
    }

    /// Takes one of `words`, wherever it stands.
    pub fn word(&mut self, words: &[&'static str]) -> Option<&'static str> {
        let (index, word) = self.rest.iter().enumerate().find_map(|(index, arg)| {
            words.iter().find(|word| *word == arg).map(|word| (index, *word))
        })?;
        self.rest.remove(index);
        Some(word)
    }

    /// Takes one of `words`, or gives them all if none is named.
    pub fn one_or_all(&mut self, words: &[&'static str]) -> Vec<&'static str> {
        self.word(words).map_or_else(|| words.to_vec(), |word| vec![word])
    }

    /// Takes the next argument, if there is one, as a number.
    pub fn optional_number(&mut self, name: &str, allowed: RangeInclusive<usize>) -> Option<usize> {
        if self.rest.is_empty() {
            return None;
        }
        let arg = self.rest.remove(0);
        let number = arg.parse().ok().filter(|number| allowed.contains(number));
        let (least, most) = allowed.into_inner();
        number.or_else(|| {
            self.refuse(&format!("{name} must be a number from {least} to {most}, not {arg:?}"))
        })
    }

    pub fn number(&mut self, name: &str, default: usize, allowed: RangeInclusive<usize>) -> usize {
        self.optional_number(name, allowed).unwrap_or(default)
    }

    /// Refuses whatever was not taken.
    pub fn finish(self) {
        if let Some(arg) = self.rest.first() {
            self.refuse(&format!("unexpected argument {arg:?}"));
        }
    }

    fn refuse(&self, problem: &str) -> ! {
        eprintln!("{problem}\nusage: {}", self.usage);
        process::exit(2)
    }
}
