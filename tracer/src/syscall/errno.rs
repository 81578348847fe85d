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

pub const ERESTARTNOHAND: i32 = 514;
pub const ERESTART_RESTARTBLOCK: i32 = 516;

const RESTARTS: [(i32, &str, &str); 4] = [
    (512, "ERESTARTSYS", "To be restarted if SA_RESTART is set"),
    (513, "ERESTARTNOINTR", "To be restarted"),
    (ERESTARTNOHAND, "ERESTARTNOHAND", "To be restarted if no handler"),
    (ERESTART_RESTARTBLOCK, "ERESTART_RESTARTBLOCK", "Interrupted by signal"),
];

pub fn outcome(ret: i64) -> Outcome {
    match ret {
        -516 | -514..=-512 => Outcome::Restart(-ret as i32),
        -4095..=-1 => Outcome::Error(-ret as i32),
        _ => Outcome::Value(ret),
    }
}

pub fn errno_name(errno: i32) -> Cow<'static, str> {
    known_errno_name(errno).map_or_else(|| format!("errno {errno}").into(), Cow::from)
}

pub(super) fn known_errno_name(errno: i32) -> Option<&'static str> {
    match errno {
        libc::EAGAIN => Some("EAGAIN"),
        libc::EDEADLK => Some("EDEADLK"),
        // The kernel's own code, which leaks out of some drivers.
        524 => Some("ENOTSUPP"),
        _ => restart(errno).map(|row| row.1).or_else(|| syscalls::Errno::new(errno).name()),
    }
}

fn restart(errno: i32) -> Option<(i32, &'static str, &'static str)> {
    RESTARTS.into_iter().find(|row| row.0 == errno)
}

/// `ENOENT (No such file or directory)`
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
