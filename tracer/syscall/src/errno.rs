//! What a call's return value means.

use std::borrow::Cow;
use std::ffi::CStr;
use std::sync::LazyLock;

use super::printer::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Value(i64),
    Error(i32),
    /// A signal interrupted the call. The program sees EINTR, or the call is made again.
    Restart(i32),
}

// The kernel's codes for an interrupted call. A tracer sees them, and the program never does.
const ERESTARTSYS: i32 = 512;
const ERESTARTNOINTR: i32 = 513;
pub const ERESTARTNOHAND: i32 = 514;
pub const ERESTART_RESTARTBLOCK: i32 = 516;
/// This code is also meant for the kernel alone, but some drivers let it out.
const ENOTSUPP: i32 = 524;
/// A return value from -1 down to minus this is an error. Any other is a result.
const MAX_ERRNO: i64 = 4095;

/// Each code with its name and its message.
const RESTARTS: [(i32, &str, &str); 4] = [
    (ERESTARTSYS, "ERESTARTSYS", "To be restarted if SA_RESTART is set"),
    (ERESTARTNOINTR, "ERESTARTNOINTR", "To be restarted"),
    (ERESTARTNOHAND, "ERESTARTNOHAND", "To be restarted if no handler"),
    (ERESTART_RESTARTBLOCK, "ERESTART_RESTARTBLOCK", "Interrupted by signal"),
];

pub fn outcome(ret: i64) -> Outcome {
    if !(-MAX_ERRNO..0).contains(&ret) {
        return Outcome::Value(ret);
    }
    let errno = -ret as i32;
    match errno {
        ERESTARTSYS | ERESTARTNOINTR | ERESTARTNOHAND | ERESTART_RESTARTBLOCK => {
            Outcome::Restart(errno)
        }
        _ => Outcome::Error(errno),
    }
}

pub fn errno_name(errno: i32) -> Cow<'static, str> {
    known_errno_name(errno).map_or_else(|| format!("errno {errno}").into(), Cow::from)
}

pub(super) fn known_errno_name(errno: i32) -> Option<&'static str> {
    match errno {
        // These two numbers have two names each. Choose the ones that strace writes.
        libc::EAGAIN => Some("EAGAIN"),
        libc::EDEADLK => Some("EDEADLK"),
        ENOTSUPP => Some("ENOTSUPP"),
        _ => restart(errno).map(|row| row.1).or_else(|| syscalls::Errno::new(errno).name()),
    }
}

/// Takes a number, or a name in either case.
pub fn parse_errno(text: &str) -> Option<i32> {
    let name = match text.to_ascii_uppercase().as_str() {
        "EWOULDBLOCK" => "EAGAIN".into(),
        "ENOTSUP" => "EOPNOTSUPP".into(),
        name => name.to_owned(),
    };
    (1..=MAX_ERRNO as i32)
        .find(|&errno| text.parse() == Ok(errno) || known_errno_name(errno) == Some(&name))
}

/// A result that is a count or an error, as it is written after `= `.
pub fn write_result(out: &mut String, ret: i64) {
    match outcome(ret) {
        Outcome::Value(value) => out.number(value).end(),
        Outcome::Error(errno) | Outcome::Restart(errno) => write_failure(out.text("-1 "), errno),
    }
}

fn restart(errno: i32) -> Option<(i32, &'static str, &'static str)> {
    RESTARTS.into_iter().find(|row| row.0 == errno)
}

/// Writes an error as in `ENOENT (No such file or directory)`.
pub(super) fn write_failure(out: &mut String, errno: i32) {
    static MESSAGES: LazyLock<Vec<String>> = LazyLock::new(|| (0..540).map(message).collect());
    match known_errno_name(errno).zip(MESSAGES.get(errno as usize)) {
        Some((name, message)) => out.text(name).text(" (").text(message).text(")"),
        None => out.text("(errno ").number(errno).text(")"),
    };
}

fn message(errno: i32) -> String {
    if let Some((.., message)) = restart(errno) {
        return message.into();
    }
    let mut buffer = [0u8; 128];
    // SAFETY: the call writes no more than the length that it is given.
    unsafe { libc::strerror_r(errno, buffer.as_mut_ptr().cast(), buffer.len()) };
    CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned()
}
