//! `-e inject=` and `-e fault=`: which calls to tamper with, and how. The ptrace backend does it.

use std::str::FromStr;

use tracer_record::{Nanos, Sink, Sysno, Tampering, Tid};
use tracer_syscall::{self as syscall, Selection};

#[derive(Clone, Debug, Default)]
pub struct Injections {
    /// Of the rules that select a call, the last counts.
    pub rules: Vec<Injection>,
    /// An [`Arbiter`] has to choose each call, since only some threads, roles or paths are meant.
    pub need_verdict: bool,
}

impl Injections {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn rule_for(&self, nr: Sysno) -> Option<&Injection> {
        self.rules.iter().rfind(|rule| rule.calls.has(nr))
    }
}

#[derive(Clone, Debug)]
pub struct Injection {
    pub calls: Selection,
    pub action: Action,
    pub when: Occasions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Action {
    /// The result that is returned in place of making the call.
    pub result: Option<i64>,
    /// The signal to send, or zero.
    pub signal: u8,
    pub entry_delay: Nanos,
    pub exit_delay: Nanos,
}

impl Action {
    pub fn tampering(self) -> Tampering {
        let is_delayed = self.entry_delay > 0 || self.exit_delay > 0;
        Tampering { is_injected: self.result.is_some(), is_delayed, signal: self.signal }
    }
}

/// Which occasions of a call are tampered with. Each thread counts its own calls of each name, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occasions {
    first: u64,
    last: u64,
    step: u64,
}

impl Occasions {
    const ALL: Self = Self { first: 1, last: u64::MAX, step: 1 };

    pub fn includes(self, count: u64) -> bool {
        (self.first..=self.last).contains(&count) && (count - self.first).is_multiple_of(self.step)
    }
}

/// `FIRST[..LAST][+[STEP]]`
impl FromStr for Occasions {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let count = |text: &str| text.parse().ok().filter(|&count| count > 0).ok_or(());
        let (range, step) = text.split_once('+').map_or((text, None), |(a, b)| (a, Some(b)));
        let (first, last) = match range.split_once("..") {
            Some((first, last)) => (count(first)?, count(last)?),
            None if step.is_some() => (count(range)?, u64::MAX),
            None => (count(range)?, count(range)?),
        };
        let step = step.filter(|step| !step.is_empty()).map_or(Ok(1), count)?;
        if first <= last { Ok(Self { first, last, step }) } else { Err(()) }
    }
}

impl Injection {
    /// `SET:KEY=VALUE:...`
    pub fn parse(text: &str) -> Result<Self, String> {
        let injection = Self::parse_from(text, Action::default())?;
        if !injection.action.tampering().is_any() {
            return Err("say what to inject: add :error=, :retval=, :signal=, :delay_enter= or :delay_exit=".into());
        }
        Ok(injection)
    }

    /// As [`Self::parse`], where the error is `ENOSYS` unless it is given.
    pub fn parse_fault(text: &str) -> Result<Self, String> {
        Self::parse_from(
            text,
            Action { result: Some(-i64::from(libc::ENOSYS)), ..Action::default() },
        )
    }

    fn parse_from(text: &str, mut action: Action) -> Result<Self, String> {
        let mut parts = text.split(':');
        let calls = parts.next().unwrap_or_default().parse().map_err(|error| format!("{error}"))?;
        let mut when = Occasions::ALL;
        if text.contains(":error=") && text.contains(":retval=") {
            return Err("a call has one result; give error= or retval=".into());
        }
        for part in parts.filter(|part| !part.is_empty()) {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            let wanted = |what: &str| format!("{key}= takes {what}");
            match key {
                "error" => {
                    let errno = syscall::parse_errno(value)
                        .ok_or(wanted("a name such as ENOENT, or 1 to 4095"))?;
                    action.result = Some(-i64::from(errno));
                }
                "retval" => action.result = Some(number(value).ok_or(wanted("a number"))?),
                "signal" => {
                    let signo = syscall::parse_signal(value)
                        .ok_or(wanted("a name that `kill -l` lists"))?;
                    action.signal = signo as u8;
                }
                "delay_enter" => action.entry_delay = delay(value).ok_or(wanted(DELAY))?,
                "delay_exit" => action.exit_delay = delay(value).ok_or(wanted(DELAY))?,
                "when" => {
                    when = value
                        .parse()
                        .map_err(|()| wanted("counts from 1, such as 3, 3+, 3+2 or 3..9"))?
                }
                "syscall" | "poke_enter" | "poke_exit" => {
                    return Err(format!("strace's {key}= is not supported"));
                }
                _ => {
                    let keys = "error, retval, signal, delay_enter, delay_exit or when";
                    return Err(format!("there is no '{}'; write {keys}", key.escape_default()));
                }
            }
        }
        Ok(Self { calls, action, when })
    }
}

const DELAY: &str = "microseconds, or a time such as 10ms";

fn number(text: &str) -> Option<i64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(|bits| bits as i64),
        None => text.parse().ok().or_else(|| text.parse::<u64>().ok().map(|bits| bits as i64)),
    }
}

fn delay(text: &str) -> Option<Nanos> {
    let amount = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[amount.len()..].to_ascii_lowercase().as_str() {
        "ns" => 1.0,
        "" | "us" => 1e3,
        "ms" => 1e6,
        "s" => 1e9,
        _ => return None,
    };
    // Even a delay of nothing marks its call.
    amount.parse::<f64>().ok().filter(|&it| it >= 0.0).map(|it| ((it * unit) as Nanos).max(1))
}

/// Follows the trace, and so can say whether a thread's call is among those that the user means.
pub trait Arbiter: Sink {
    fn chooses_call_of(&self, tid: Tid) -> bool;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn occasions_read_as_in_strace() {
        for (text, counts) in [
            ("3", &[3][..]),
            ("7+", &[7, 8, 9]),
            ("2+3", &[2, 5, 8]),
            ("2..4", &[2, 3, 4]),
            ("2..7+2", &[2, 4, 6]),
        ] {
            let when: Occasions = text.parse().unwrap();
            assert_eq!((1..10).filter(|&count| when.includes(count)).collect::<Vec<_>>(), counts);
        }
        for text in ["", "0", "4..2", "1+0", "+", "x"] {
            assert!(text.parse::<Occasions>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_value_may_be_typed_in_any_usual_way() {
        let action = |text| Injection::parse(text).unwrap().action;
        assert_eq!(action("read:error=eio"), action("read:error=5"));
        assert_eq!(action("read:retval=0x10"), action("read:retval=16"));
        assert_eq!(action("read:delay_exit=1500"), action("read:delay_exit=1.5ms"));
        assert_eq!(Injection::parse_fault("read").unwrap().action, action("read:error=ENOSYS"));
        for text in
            ["read", "read:when=2", "read:error=EIO:retval=1", "read:eror=EIO", "raed:error=1"]
        {
            assert!(Injection::parse(text).is_err(), "{text}");
        }
    }
}
