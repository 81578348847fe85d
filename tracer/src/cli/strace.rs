//! Refuses by name the strace options that we lack.

use clap::error::{ContextKind, ContextValue, ErrorKind};

const SHORT: &str = "aAbdDFiInNOPSUwxX";
const LONG: &str = "abbrev absolute-timestamps columns const-print-style daemonize debug decode-fds decode-pids detach-on fault inject \
    instruction-pointer interruptible kill-on-exit kvm no-abbrev output-append-mode output-separately raw read status \
    strings-in-hex summary-columns summary-sort-by summary-wall-clock syscall-limit syscall-number timestamps tips trace-fds trace-path verbose write";

pub fn explain(error: clap::Error, command: &mut clap::Command) -> clap::Error {
    let Some(ContextValue::String(arg)) =
        error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument)
    else {
        return error;
    };
    let is_straces = match arg.strip_prefix("--") {
        Some(long) => LONG.split_whitespace().any(|name| long.split('=').next() == Some(name)),
        None => {
            arg.strip_prefix('-').is_some_and(|letter| letter.len() == 1 && SHORT.contains(letter))
        }
    };
    if is_straces { command.error(ErrorKind::UnknownArgument, lacking(arg)) } else { error }
}

pub fn lacking(option: &str) -> String {
    format!("strace's option '{option}' is not supported; `tracer --help` lists those that are")
}
