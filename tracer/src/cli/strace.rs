//! What it takes to stand in for strace: its spellings, its name, and saying what we lack.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{ArgMatches, Args, Command};

use super::stream::Stream;

/// The options of strace that are refused. `docs/strace.md` lists them too.
const REFUSED_SHORT: &str = "bdDINO";
const REFUSED_LONG: &str = "arg-names argv0 daemonize daemonised daemonized debug detach-on interruptible \
    kill-on-exit kvm pidns-translation secontext stack-trace-frame-limit summary-syscall-overhead \
    syscall-limit tips trace-fds";

/// Whether we were started through a link named `strace`.
pub fn is_our_name(args: &[OsString]) -> bool {
    args.first()
        .is_some_and(|name| Path::new(name).file_name().is_some_and(|name| name == "strace"))
}

/// The stream's options alone, with `-v` and `-d` in strace's sense.
pub fn command() -> Command {
    Stream::augment_args(Command::new("strace"))
        .about("tracer, taking strace's options and writing its lines")
        .version(concat!("-- tracer ", env!("CARGO_PKG_VERSION")))
        .args_override_self(true)
        .arg_required_else_help(true)
        .mut_arg("verbose", |arg| {
            arg.short('d').long("debug").help("Print the tracer's diagnostics")
        })
        .mut_arg("no_abbrev", |arg| {
            arg.short('v').help("Write structs, arrays and environments whole")
        })
        .mut_arg("backend", |arg| {
            arg.help("How to trace; auto is ptrace, unless a --socket is given")
        })
        .mut_arg("follow", |arg| {
            arg.help("Follow children and threads; twice, with a file for each")
        })
}

/// Our `--verbose` and `--quiet` are plain flags, but strace's take a set. With one they become `-e`.
pub fn parse(command: &mut Command, mut args: Vec<OsString>) -> Result<ArgMatches, clap::Error> {
    loop {
        let error = match command.try_get_matches_from_mut(&args) {
            Ok(matches) => return Ok(matches),
            Err(error) => error,
        };
        let option = format!("{}=", offending(&error).unwrap_or_default());
        let takes_a_set = ["--verbose=", "--quiet=", "--silent=", "--silence="].contains(&&*option);
        // clap reads from the left, so it has stopped at the first one, before any of the command's.
        let arg = args.iter_mut().find(|arg| arg.to_string_lossy().starts_with(&option));
        match arg.filter(|_| takes_a_set) {
            Some(arg) => *arg = arg.to_string_lossy().replacen("--", "-e", 1).into(),
            None => return Err(explain(error, command)),
        }
    }
}

fn offending(error: &clap::Error) -> Option<&str> {
    match error.get(ContextKind::InvalidArg)? {
        ContextValue::String(arg) => arg.split(['=', '.']).next(),
        _ => None,
    }
}

fn explain(error: clap::Error, command: &mut Command) -> clap::Error {
    let Some(arg) = offending(&error).filter(|_| error.kind() == ErrorKind::UnknownArgument) else {
        return error;
    };
    let is_straces = match arg.strip_prefix("--") {
        Some(long) => REFUSED_LONG.split_whitespace().any(|name| name == long),
        None => arg
            .strip_prefix('-')
            .is_some_and(|letter| letter.len() == 1 && REFUSED_SHORT.contains(letter)),
    };
    if is_straces { command.error(ErrorKind::UnknownArgument, lacking(arg)) } else { error }
}

pub fn lacking(option: &str) -> String {
    format!(
        "strace's option '{option}' is not supported; the manual's page on strace says what to use instead"
    )
}
