//! The names of signals.

use std::borrow::Cow;
use std::sync::LazyLock;

use nix::sys::signal::Signal;

/// The kernel's first real-time signal. libc keeps a few for itself, and starts later.
const RTMIN: i32 = 32;
const RTMAX: i32 = 64;

pub(super) fn known_signal_name(signo: i32) -> Option<&'static str> {
    static REAL_TIME: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..=RTMAX - RTMIN).map(|index| format!("SIGRT_{index}")).collect());
    match signo {
        RTMIN => Some("SIGRTMIN"),
        _ if signo > RTMIN => REAL_TIME.get((signo - RTMIN) as usize).map(String::as_str),
        _ => Signal::try_from(signo).ok().map(Signal::as_str),
    }
}

pub fn signal_name(signo: i32) -> Cow<'static, str> {
    known_signal_name(signo).map_or_else(|| signo.to_string().into(), Cow::from)
}

/// Takes a number, or a name in either case, with or without `SIG`.
pub fn parse_signal(text: &str) -> Option<i32> {
    let upper = text.to_ascii_uppercase();
    let short = upper.strip_prefix("SIG").unwrap_or(&upper);
    (1..=RTMAX)
        .find(|&signo| text.parse() == Ok(signo) || signal_name(signo).get(3..) == Some(short))
}
